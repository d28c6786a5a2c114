#include <optional>
#include <utility>

#include "kernels/ops/glu_linear.h"
#include "worker/graph/passes.h"

namespace octet {
namespace {

using ops::Access;

std::vector<int> CountReaders(OpList& list) {
  std::vector<int> readers(list.symbols.size());
  for (Node& node : list.nodes) {
    ForEachOperand(node.op, [&](Tensor& tensor, Access access) {
      if (access == Access::kRead) ++readers[tensor.symbol];
    });
  }
  return readers;
}

void FuseForward(std::vector<Node>& nodes, const std::vector<int>& readers) {
  const auto* glu = nodes.back().op.As<ops::Glu>();
  if (glu == nullptr) return;
  Node& before = nodes[nodes.size() - 2];
  const auto* linear = before.op.As<ops::Linear>();
  if (linear == nullptr || linear->out.symbol != glu->gate_up.symbol) return;
  before.op = ops::GluLinear{*linear, glu->out, glu->activation, readers[linear->out.symbol] > 1,
                             glu->rounded};
  nodes.pop_back();
}

// Whether the op may run after those that follow it.
bool MayRunLast(std::vector<Node>& nodes, size_t place) {
  bool is_free = true;
  ForEachOperand(nodes[place].op, [&](Tensor& tensor, Access) {
    for (size_t later = place + 1; later < nodes.size(); ++later)
      is_free &= !Touches(nodes[later], tensor.symbol, /*writes=*/true);
  });
  return is_free;
}

// Adapters' gradients and recomputed ops may stand between the two, so the GEMM moves.
void FuseBackward(std::vector<Node>& nodes, const std::vector<int>& readers) {
  Node& last = nodes.back();
  const auto* glu = last.op.As<ops::GluBackward>();
  if (glu == nullptr || readers[glu->d_out.symbol] > 1) return;
  for (auto place = std::ssize(nodes) - 2; place >= 0 && nodes[place].layer == last.layer;
       --place) {
    const auto* linear = nodes[place].op.As<ops::LinearInputGradient>();
    if (linear == nullptr || linear->d_x.tensor.symbol != glu->d_out.symbol) continue;
    if (!MayRunLast(nodes, place)) return;
    last.op = ops::GluLinearBackward{*linear,  glu->gate_up,    glu->d_gate_up,
                                     glu->out, glu->activation, glu->rounded};
    nodes.erase(nodes.begin() + place);
    return;
  }
}

}  // namespace

void FuseGlus(OpList& list) {
  const std::vector<int> readers = CountReaders(list);
  for (Node& node : std::exchange(list.nodes, {})) {
    list.nodes.push_back(std::move(node));
    FuseForward(list.nodes, readers);
    FuseBackward(list.nodes, readers);
  }
}

}  // namespace octet
