#include <map>

#include "kernels/ops/glu.h"
#include "worker/graph/passes.h"

namespace octet {
namespace {

ops::GateUpCodes DeclareCodes(const Tensor& gate_up, OpList& list) {
  const Symbol source = list[gate_up];
  return {list.Declare({.width = source.width,
                        .rows = source.rows,
                        .dtype = DType::kE4M3,
                        .saved_for = gate_up.symbol}),
          list.Declare({.width = DivideUp(source.width / 2, ops::GateUpCodes::kBlock),
                        .rows = source.rows,
                        .dtype = DType::kF32,
                        .transposed = true})};
}

}  // namespace

void RoundGluInputs(OpList& list) {
  // By the symbol of their input.
  std::map<int, Node*> forwards;
  for (Node& node : list.nodes) {
    if (const auto* glu = node.op.As<ops::Glu>(); glu != nullptr && IsFp8(glu->out.dtype()))
      forwards[glu->gate_up.symbol] = &node;
    const auto* found = node.op.As<ops::GluBackward>();
    if (found == nullptr || !IsFp8(found->d_gate_up.dtype())) continue;
    const auto forward = forwards.find(found->gate_up.symbol);
    if (forward == forwards.end()) continue;

    ops::Glu glu = *forward->second->op.As<ops::Glu>();
    ops::GluBackward backward = *found;
    backward.rounded = glu.rounded = DeclareCodes(glu.gate_up, list);
    backward.gate_up = {};
    forward->second->op = glu;
    node.op = backward;
  }
}

}  // namespace octet
