#include "worker/job/step_report.h"

#include <algorithm>

namespace octet {
namespace {

void AddTiming(const StepTiming& timing, int64_t memory_bytes, v1::StepReport& report) {
  // Each rank has its own clock, and starts a step when it can, so the parts may overshoot.
  const double lost =
      timing.network + timing.straggler + timing.data + timing.offload + timing.bubble;
  const double share = lost > report.seconds() ? report.seconds() / lost : 1;
  v1::PhaseSeconds& phases = *report.mutable_phase_seconds();
  phases.set_compute(std::max(0.0, report.seconds() - lost));
  phases.set_network(timing.network * share);
  phases.set_straggler(timing.straggler * share);
  phases.set_data(timing.data * share);
  phases.set_offload(timing.offload * share);
  phases.set_bubble(timing.bubble * share);

  for (const RankSeconds& seconds : timing.ranks) {
    v1::RankReport& rank = *report.add_ranks();
    rank.set_compute_seconds(seconds.compute);
    rank.set_data_seconds(seconds.data);
    rank.set_wait_seconds(seconds.AllWaits());
    rank.set_memory_bytes(memory_bytes);
  }
  constexpr std::array kCollectives = {"all_gather", "reduce_scatter", "all_to_all",
                                       "send_receive"};
  ByDimension<int64_t> bytes;
  for (const Transfer& transfer : timing.transfers) {
    bytes[transfer.dimension] += transfer.bytes_sent;
    v1::CollectiveReport& collective = *report.add_collectives();
    collective.set_collective(kCollectives[static_cast<size_t>(transfer.collective)]);
    collective.set_dimension(NameOf(transfer.dimension));
    collective.set_link(transfer.group == 0 ? "intra_node" : "inter_node");
    collective.set_bytes(transfer.bytes_sent);
    collective.set_seconds(transfer.seconds);
    collective.set_group_size(transfer.group_size);
  }
  for (const Dimension each : kDimensions) {
    if (bytes[each] == 0) continue;
    v1::DimensionReport& dimension = *report.add_dimensions();
    dimension.set_name(NameOf(each));
    dimension.set_bytes(bytes[each]);
    dimension.set_wait_seconds(timing.waits[each]);
  }
}

}  // namespace

v1::StepReport MakeStepReport(const StepResult& result, double seconds, int64_t memory_bytes) {
  v1::StepReport report;
  report.set_loss(result.loss);
  report.set_grad_norm(result.gradient_norm);
  report.set_tokens(result.tokens);
  report.set_target_tokens(result.targets);
  report.set_padding_tokens(result.padding);
  report.set_loss_scale(result.loss_scale);
  report.set_skipped(result.skipped);
  report.set_seconds(seconds);
  for (const auto& [role, health] : result.fp8) {
    v1::Fp8Report& fp8 = *report.add_fp8();
    fp8.set_role(role);
    fp8.set_scale(health.smallest_scale);
    fp8.set_saturation_ratio(health.saturation_ratio);
    fp8.set_underflow_ratio(health.underflow_ratio);
  }
  if (!result.expert_load.empty()) report.set_balance_loss(result.balance_loss);
  report.mutable_expert_load()->insert(result.expert_load.begin(), result.expert_load.end());
  AddTiming(result.timing, memory_bytes, report);
  return report;
}

}  // namespace octet
