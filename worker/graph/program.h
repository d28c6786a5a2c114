#pragma once

#include <vector>

#include "worker/graph/cost.h"
#include "worker/graph/graph.h"
#include "worker/graph/memory_policy.h"
#include "worker/graph/precision.h"

namespace octet {

// When an activation holds values.
struct Lifetime {
  int symbol = 0;
  // The first and the last op that touch it.
  int first = 0;
  int last = 0;
  // The highest layer that touches it, and the lowest whose backward does.
  int highest_layer = 0;
  int lowest_backward_layer = 0;
};

// All that a micro-batch runs, for any number of rows.
struct Program {
  OpList list;
  // How many of the ops are forward's.
  int forward_ops = 0;
  // In the order of first writing.
  std::vector<Lifetime> lifetimes;
  // The Linears' weights in the order of their uses, which is that in which to gather them, and in
  // the order in which their gradients become final.
  std::vector<ParameterId> weight_order;
  std::vector<ParameterId> gradient_order;
  // How many of those uses are forward's.
  int forward_weights = 0;
  ProgramCost cost;
};

// `list` is a forward pass. Of `policy`, only what is recomputed counts.
Program CompileTraining(OpList list, const Precision& precision, const MemoryPolicy& policy);
// Forward and the loss.
Program CompileEvaluation(OpList list, const Precision& precision);

}  // namespace octet
