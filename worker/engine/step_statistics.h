#pragma once

#include <optional>
#include <vector>

#include "kernels/device/operand.h"
#include "worker/distributed/process_group.h"
#include "worker/graph/fp8_scales.h"
#include "worker/objectives/objective.h"

namespace octet {

// What the device sums during a pass.
struct DeviceSums {
  double loss = 0;
  double squared_gradient = 0;
  // Only evaluation counts the targets that were the likeliest token.
  double hits = 0;
  // Of the experts, with each sample's times its targets.
  double balance_loss = 0;
};

struct Totals {
  DeviceSums sums;
  int64_t tokens = 0;
  int64_t targets = 0;
  int64_t padding = 0;
  // For each layer that has experts, how many tokens went to each.
  std::vector<double> expert_choices;

  void Add(const Totals& other);
};

// What one rank saw in a step.
struct StepStatistics {
  Totals totals;
  RankSeconds seconds;
  // For FP8 activations and gradients, a record for each tensor.
  std::vector<std::vector<Fp8Scale>> scales;
  Fp8Health weight_health;
  // Those of the job's own process group, and as MeshGroups::TakeTotals.
  std::vector<Transfer> transfers;
  std::vector<Transfer> group_totals;
};

// What all ranks saw. They all get the same totals and records, and so decide alike.
struct CombinedStatistics {
  Totals totals;
  // For each role, the records of all ranks end to end.
  std::vector<std::vector<Fp8Scale>> scales;
  Fp8Health weight_health;
  StepTiming timing;
};

// One exchange, so timing adds no wait to that for the loss and the norm. `split` has no totals
// yet, and is absent where the model is not split.
absl::StatusOr<CombinedStatistics> CombineStatistics(ProcessGroup& world, const StepStatistics& own,
                                                     std::optional<SplitStep> split = std::nullopt);

// Those of all ranks, on each of them.
absl::StatusOr<Logprobs> CombineLogprobs(ProcessGroup& world, Logprobs own);

}  // namespace octet
