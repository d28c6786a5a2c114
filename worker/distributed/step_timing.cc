#include "worker/distributed/step_timing.h"

#include <algorithm>

namespace octet {
namespace {

std::vector<Transfer>::iterator FindKind(const Transfer& transfer, std::vector<Transfer>& totals) {
  return std::ranges::find_if(totals, [&](const Transfer& total) {
    return total.collective == transfer.collective && total.group == transfer.group &&
           total.dimension == transfer.dimension;
  });
}

// For each kind, the total of the rank that sent most.
std::vector<Transfer> LargestTotals(const std::vector<std::vector<Transfer>>& ranks) {
  std::vector<Transfer> largest;
  for (const std::vector<Transfer>& totals : ranks) {
    for (const Transfer& total : totals) {
      if (const auto known = FindKind(total, largest); known == largest.end()) {
        largest.push_back(total);
      } else if (total.bytes_sent > known->bytes_sent) {
        *known = total;
      }
    }
  }
  return largest;
}

double LowerMedianCompute(std::vector<RankSeconds> ranks) {
  std::ranges::sort(ranks, {}, &RankSeconds::compute);
  return ranks[(ranks.size() - 1) / 2].compute;
}

}  // namespace

Timeline::Phase WaitOf(Dimension dimension) {
  constexpr ByDimension<Timeline::Phase> kWaits = {
      {&RankSeconds::wait, &RankSeconds::tensor_wait, &RankSeconds::context_wait,
       &RankSeconds::expert_wait, &RankSeconds::pipeline_wait}};
  return kWaits[dimension];
}

void AddToTotals(const Transfer& transfer, std::vector<Transfer>& totals) {
  const auto total = FindKind(transfer, totals);
  if (total == totals.end()) return totals.push_back(transfer);
  total->bytes_sent += transfer.bytes_sent;
  total->seconds += transfer.seconds;
  total->late_seconds += transfer.late_seconds;
}

StepTiming AnalyseStep(const DeviceMesh& mesh, std::vector<RankSeconds> ranks,
                       std::span<const Transfer> own,
                       const std::vector<std::vector<float>>& durations, const SplitStep& split) {
  // The step lasts as long as its busiest rank works and waits.
  const auto busiest = std::ranges::max_element(
      ranks, {}, [](const RankSeconds& rank) { return rank.compute + rank.data + rank.offload; });
  const int rank = static_cast<int>(busiest - ranks.begin());

  StepTiming timing = {.transfers = LargestTotals(split.totals)};
  double transferring = 0;
  double others_late = 0;
  for (size_t i = 0; i < own.size(); ++i) {
    // The member that came last waited for nobody, so its time is the transfer's.
    Transfer transfer = own[i];
    transfer.seconds = durations[rank][i];
    for (int index = 0; index < mesh.GroupSize(transfer.group); ++index) {
      const int member = mesh.Member(transfer.group, rank, index);
      transfer.seconds = std::min<double>(transfer.seconds, durations[member][i]);
    }
    transferring += transfer.seconds;
    others_late += durations[rank][i] - transfer.seconds;
    AddToTotals(transfer, timing.transfers);
  }
  double between_stages = 0;
  for (const Transfer& total :
       split.totals.empty() ? std::vector<Transfer>() : split.totals[rank]) {
    const bool is_pipeline = total.dimension == Dimension::kPipeline;
    (is_pipeline ? between_stages : transferring) += total.seconds;
    others_late += is_pipeline ? 0 : total.late_seconds;
  }

  // Ranks can take turns at being late, so that even the busiest waits for more than transfers.
  const double wait = busiest->AllWaits() - busiest->pipeline_wait;
  const double waited_for_others = std::clamp(wait - transferring, 0.0, others_late);
  // What a stage waits beyond the schedule's own share is the network's, as far as messages last.
  const double scheduled = (busiest->compute + wait) * split.idle_share / (1 - split.idle_share);
  const double for_messages = std::clamp(busiest->pipeline_wait - scheduled, 0.0, between_stages);
  timing.bubble = busiest->pipeline_wait - for_messages;
  timing.network = wait - waited_for_others + for_messages;
  // Stages do different work.
  const int stage_ranks = mesh.ranks() / split.stages;
  const auto stage = ranks.begin() + rank / stage_ranks * stage_ranks;
  timing.straggler =
      waited_for_others +
      std::max(0.0, busiest->compute - LowerMedianCompute({stage, stage + stage_ranks}));
  for (const Dimension dimension : kDimensions)
    timing.waits[dimension] = (*busiest).*WaitOf(dimension);
  timing.data = busiest->data;
  timing.offload = busiest->offload;
  timing.ranks = std::move(ranks);
  return timing;
}

}  // namespace octet
