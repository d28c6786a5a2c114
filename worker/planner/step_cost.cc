#include "worker/planner/step_cost.h"

#include <algorithm>

#include "worker/parallel/schedule.h"

namespace octet {

StepShape StepShapeOf(const Dataset& dataset, std::span<const int64_t> samples) {
  StepShape step;
  for (const int64_t sample : samples) {
    for (const int64_t length : dataset.SequenceLengths(sample)) {
      step.tokens += length;
      step.attended_pairs += length * (length + 1) / 2;
    }
  }
  return step;
}

StepCost::StepCost(const PlanRequest& request, const ModelPart& part,
                   const Parallelism& parallelism, const StepShape& step)
    : boundary_width_(part.boundary_width) {
  const DeviceMesh& mesh = request.fleet.mesh;
  const int ranks = mesh.ranks() / parallelism.pipeline;
  // A sample is never shared between data-parallel ranks, so some may have fewer than others.
  const int64_t copies = mesh.ranks() / parallelism.ranks();
  const int64_t samples = std::max<int64_t>(std::ssize(request.workload.samples), 1);
  const double uneven = request.PredictsTime() ? 1.0 * RoundUp(samples, copies) / samples : 1;
  tokens_ = static_cast<int64_t>(uneven * step.tokens) / ranks;
  const StepShape share = {tokens_, static_cast<int64_t>(uneven * step.attended_pairs) / ranks};
  stages_.reserve(parallelism.pipeline);
  for (int index = 0; index < parallelism.pipeline; ++index) {
    const MeshPlace place(mesh, parallelism, index * ranks);
    stages_.emplace_back(request, share, place, place.ReplicaSets(part));
  }
}

int StepCost::TransposedLayers(int64_t bytes) const {
  int most = 0;
  int limit = INT32_MAX;
  for (const StageCost& stage : stages_) {
    const int layers = stage.TransposedLayers(bytes);
    most = std::max(most, layers);
    if (layers < stage.TransposedLayers(INT64_MAX)) limit = std::min(limit, layers);
  }
  return std::min(most, limit);
}

Prediction StepCost::Predict(std::span<const Stage> stages, const Layout& layout,
                             int64_t micro_batches) const {
  std::vector<StageCost::Seconds> each;
  each.reserve(stages.size());
  for (size_t index = 0; index < stages.size(); ++index)
    each.push_back(stages_[index].Of(stages[index].chunks, layout, micro_batches));
  const auto busiest = std::ranges::max(each, {}, &StageCost::Seconds::passes);
  const auto last = std::ranges::max(each, {}, &StageCost::Seconds::update);

  // Of one message for each micro-batch.
  const Parallelism& parallelism = layout.parallelism;
  const double messages = tokens_ * boundary_width_ * SizeOf(layout.precision.activations) /
                          stages_.front().LinkRate(Dimension::kPipeline);
  // A stage's messages take turns. Unless chunks are interleaved, it also waits for its own
  // micro-batches to come back.
  const int count = parallelism.pipeline;
  const bool is_interleaved = parallelism.chunks > 1;
  const double queue = messages * (4 * parallelism.chunks - (count == 2 ? 2 : 0));
  const double round_trips = is_interleaved ? 0 : 2 * messages * (count - 1) / count;
  const double unhidden = std::max(round_trips, (1 - stages_.front().overlap()) * queue);
  const double steady = std::max(busiest.passes + unhidden, queue);

  const double idle = PipelineSchedule::IdleShare(parallelism, micro_batches);
  double all_passes = 0;
  for (const StageCost::Seconds& stage : each) all_passes += stage.passes;
  // One micro-batch passes the other stages before the busiest starts and after it ends.
  const double bubble =
      count == 1 ? 0 : (all_passes - busiest.passes) / (count - 1) * idle / (1 - idle);
  const double filling = 2 * (count - 1) * messages / micro_batches / (is_interleaved ? 1 : count);
  return {steady + filling + bubble + last.update,
          steady - busiest.passes + filling + busiest.passes_waiting + last.update_waiting, bubble};
}

}  // namespace octet
