#pragma once

#include <cstdint>
#include <map>

#include "worker/graph/op_list.h"

namespace octet {

struct StepShape {
  int64_t tokens = 0;
  // The pairs of a token and one that it attends to, without a window.
  int64_t attended_pairs = 0;
};

// The sum of some ops' costs, for one of the rank's own tokens.
struct Work {
  // `cost` is for one of the op's rows, of which each token has so many.
  void Add(const ops::Cost& cost, int64_t rows);
  double AttentionFlops(const StepShape& step) const;
  double Flops(const StepShape& step) const;

  double half_flops = 0;
  double fp8_flops = 0;
  // The same, each GEMM's divided by the shorter side of its weight.
  double fp8_flops_over_width = 0;
  // By window, for each attended pair.
  std::map<int, double> attention_flops;
  double bytes = 0;
  int ops = 0;
  // What goes to other ranks, and the part of that beside which nothing runs.
  ByDimension<double> bytes_sent;
  ByDimension<double> bytes_awaited;
  int transfers = 0;
};

struct ProgramCost {
  // The operations of forward and backward, with none counted twice for being computed again.
  double ModelFlops(const StepShape& step) const {
    return forward.Flops(step) + backward.Flops(step) + outside_layers.Flops(step);
  }

  // In the layers.
  Work forward;
  Work recompute;
  Work backward;
  // The embedding and the head, in both directions.
  Work outside_layers;
};

ProgramCost CostOf(OpList& list);

}  // namespace octet
