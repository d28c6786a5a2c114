#include <optional>
#include <utility>

#include "kernels/ops/lora.h"
#include "worker/graph/passes.h"

namespace octet {
namespace {

std::optional<ops::AnyOp> Merged(const ops::AnyOp& first, const ops::AnyOp& second) {
  const auto* linear = first.As<ops::Linear>();
  if (const auto* up = second.As<ops::LoraUp>();
      up != nullptr && linear != nullptr && linear->out.symbol == up->out.symbol) {
    ops::Linear both = *linear;
    both.low_rank = up->term;
    return both;
  }
  // With dropout, the adapters' input is another tensor than the Linear's.
  const auto* gradient = first.As<ops::LinearInputGradient>();
  if (const auto* down = second.As<ops::LoraDownInputGradient>();
      down != nullptr && gradient != nullptr &&
      gradient->d_x.tensor.symbol == down->d_x.tensor.symbol) {
    ops::LinearInputGradient both = *gradient;
    both.low_rank = down->term();
    return both;
  }
  return std::nullopt;
}

}  // namespace

void FuseAdapters(OpList& list) {
  for (Node& node : std::exchange(list.nodes, {})) {
    std::optional<ops::AnyOp> both =
        list.nodes.empty() ? std::nullopt : Merged(list.nodes.back().op, node.op);
    if (both) {
      list.nodes.back().op = *std::move(both);
    } else {
      list.nodes.push_back(std::move(node));
    }
  }
}

}  // namespace octet
