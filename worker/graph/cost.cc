#include "worker/graph/cost.h"

#include <algorithm>

#include "worker/graph/collectives.h"

namespace octet {

namespace {

void AddTransfer(const OpList& list, const ops::AnyOp& op, Work& work) {
  const auto add = [&](Dimension dimension, const Tensor& share, int64_t bytes, bool is_awaited) {
    bytes *= list.RowsPerToken(list[share].rows);
    work.bytes_sent[dimension] += bytes;
    work.bytes_awaited[dimension] += is_awaited ? bytes : 0;
    ++work.transfers;
  };
  if (const auto* gather = op.As<AllGatherRows>())
    add(gather->dimension, gather->x, gather->BytesSent(), /*is_awaited=*/true);
  const auto* other = op.As<Redistribute>();
  if (other == nullptr || other->half == Redistribute::Half::kFinish) return;
  add(other->dimension, other->routes->sent.shares == 1 ? other->x : other->out, other->BytesSent(),
      other->half == Redistribute::Half::kBoth);
}

}  // namespace

void Work::Add(const ops::Cost& cost, int64_t rows) {
  (cost.fp8 ? fp8_flops : half_flops) += rows * cost.gemm_flops;
  if (cost.fp8) fp8_flops_over_width += rows * cost.gemm_flops / cost.gemm_width;
  if (cost.attention_flops > 0) attention_flops[cost.window] += rows * cost.attention_flops;
  bytes += rows * cost.bytes;
  ++ops;
}

double Work::AttentionFlops(const StepShape& step) const {
  double flops = 0;
  for (const auto& [window, each] : attention_flops) {
    flops += each * (window == 0 ? step.attended_pairs
                                 : std::min(step.attended_pairs, step.tokens * window));
  }
  return flops;
}

double Work::Flops(const StepShape& step) const {
  return (half_flops + fp8_flops) * step.tokens + AttentionFlops(step);
}

ProgramCost CostOf(OpList& list) {
  ProgramCost total;
  for (Node& node : list.nodes) {
    ops::Cost cost;
    const bool is_stated = node.op.GetCost(cost);
    int64_t rows = 1;
    ForEachOperand(node.op, [&](Tensor& tensor, ops::Access access) {
      const Symbol& symbol = list[tensor];
      if (!symbol.is_activation()) return;
      if (!is_stated) {
        cost.bytes += list.ValuesPerToken(tensor.symbol) * SizeOf(tensor.dtype) *
                      (access == ops::Access::kAdd ? 2 : 1);
      } else if (symbol.rows != RowKind::kRouted) {
        rows = std::max(rows, list.RowsPerToken(symbol.rows));
      }
    });
    Work& work = node.layer < 0 || node.layer >= list.layers ? total.outside_layers
                 : node.phase == Phase::kForward             ? total.forward
                 : node.phase == Phase::kRecompute           ? total.recompute
                                                             : total.backward;
    work.Add(cost, rows);
    AddTransfer(list, node.op, work);
  }
  return total;
}

}  // namespace octet
