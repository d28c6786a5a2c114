#pragma once

#include <span>

#include "worker/planner/stage_cost.h"

namespace octet {

StepShape StepShapeOf(const Dataset& dataset, std::span<const int64_t> samples);

// Estimates a step's time under the layouts that split a model in one way.
class StepCost {
 public:
  // `part` is the first rank's, and outlives this. `step` is the whole job's.
  StepCost(const PlanRequest& request, const ModelPart& part, const Parallelism& parallelism,
           const StepShape& step);

  const StageCost& stage(int index) const { return stages_[index]; }
  // As StageCost's, for all stages.
  int TransposedLayers(int64_t bytes) const;
  // `micro_batches` counts those of one rank.
  Prediction Predict(std::span<const Stage> stages, const Layout& layout,
                     int64_t micro_batches) const;

 private:
  // The tokens of a step that are in one rank's own rows.
  int64_t tokens_;
  int64_t boundary_width_;
  std::vector<StageCost> stages_;
};

}  // namespace octet
