#include <algorithm>

#include "kernels/ops/linear.h"
#include "worker/graph/collectives.h"
#include "worker/graph/passes.h"

namespace octet {
namespace {

Tensor NewBuffer(OpList& list, const Tensor& like, int64_t width, RowKind rows) {
  return width == 0 ? Tensor{} : list.Declare({.width = width, .rows = rows, .dtype = like.dtype});
}

void AddStaging(OpList& list, Node& node) {
  if (const auto* gather = node.op.As<AllGatherRows>(); gather && IsFp8(gather->out.dtype())) {
    AllGatherRows staged = *gather;
    staged.staging = NewBuffer(list, staged.x, staged.x.cols, list[staged.out.values].rows);
    node.op = staged;
  } else if (const auto* transfer = node.op.As<Redistribute>()) {
    Redistribute staged = *transfer;
    const RowKind share = list[staged.routes->sent.shares == 1 ? staged.x : staged.out].rows;
    staged.outgoing = NewBuffer(list, staged.x, staged.OutgoingWidth(), share);
    staged.incoming = NewBuffer(list, staged.x, staged.IncomingWidth(), share);
    node.op = staged;
  }
}

// The gradient of a Linear's input travels while that of its weight is computed.
void Overlap(std::vector<Node>& nodes) {
  if (nodes.size() < 3) return;
  const auto weight = nodes.end() - 3;
  const auto* input = weight[1].op.As<ops::LinearInputGradient>();
  const auto* transfer = weight[2].op.As<Redistribute>();
  if (weight->op.As<ops::LinearWeightGradient>() == nullptr || input == nullptr ||
      transfer == nullptr || transfer->x.symbol != input->d_x.tensor.symbol) {
    return;
  }
  Redistribute half = *transfer;
  Node finish = nodes.back();
  half.half = Redistribute::Half::kFinish;
  finish.op = half;
  half.half = Redistribute::Half::kStart;
  nodes.back().op = half;
  std::rotate(weight, weight + 1, nodes.end());
  nodes.push_back(std::move(finish));
}

}  // namespace

void PlanTransfers(OpList& list) {
  for (Node& node : std::exchange(list.nodes, {})) {
    AddStaging(list, node);
    list.nodes.push_back(std::move(node));
    Overlap(list.nodes);
  }
}

}  // namespace octet
