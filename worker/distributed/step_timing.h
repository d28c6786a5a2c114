#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/distributed/device_mesh.h"
#include "worker/graph/mesh_links.h"
#include "worker/offload/timeline.h"

namespace octet {

// Where the time goes for which a group of this dimension holds a rank up.
Timeline::Phase WaitOf(Dimension dimension);

// One rank's part in one collective, or in several of one kind.
struct Transfer {
  Collective collective = Collective::kAllGather;
  // 0 inside a node, and 1 between nodes.
  int group = 0;
  int64_t bytes_sent = 0;
  double seconds = 0;
  Dimension dimension = Dimension::kData;
  int group_size = 0;
  // The other member, if only two take part.
  int peer = -1;
  // For which it waited for a member that came later, once that is taken out of `seconds`.
  double late_seconds = 0;
};

// Totals have an entry for each collective, group and dimension, so never more than this.
inline constexpr size_t kMostTotals = 4 * 2 * kDimensions.size();
void AddToTotals(const Transfer& transfer, std::vector<Transfer>& totals);

// What a step adds where the model is split.
struct SplitStep {
  int stages = 1;
  // As PipelineSchedule's.
  double idle_share = 0;
  // By rank: those of its process groups but the job's own.
  std::vector<std::vector<Transfer>> totals;
};

// Where a step's time went, for the whole job. What is not named here was computation.
struct StepTiming {
  double network = 0;
  double straggler = 0;
  double data = 0;
  double offload = 0;
  double bubble = 0;
  // Of the busiest rank.
  ByDimension<double> waits;
  std::vector<RankSeconds> ranks;
  // Totals, without the wait for late ranks.
  std::vector<Transfer> transfers;
};

// All ranks made the transfers of `own`, and durations[r][i] is how long the i-th took on rank r.
StepTiming AnalyseStep(const DeviceMesh& mesh, std::vector<RankSeconds> ranks,
                       std::span<const Transfer> own,
                       const std::vector<std::vector<float>>& durations,
                       const SplitStep& split = {});

}  // namespace octet
