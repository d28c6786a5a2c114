#include "server/timing.h"

#include <algorithm>
#include <cmath>

namespace octet::server {
namespace {

// The least weight of the newest step in a smoothed value.
constexpr double kSmoothing = 0.1;

// Counters must never fall, whatever a rank's clock did.
double Sound(double seconds) { return std::isfinite(seconds) ? std::max(seconds, 0.0) : 0; }

// Compute is what the waits leave of the step, so that the phases add up to its wall time.
v1::PhaseSeconds PhasesOf(const v1::StepReport& step) {
  const v1::PhaseSeconds& reported = step.phase_seconds();
  double left = Sound(step.seconds());
  const auto take = [&](double seconds) {
    const double taken = std::min(Sound(seconds), left);
    left -= taken;
    return taken;
  };
  v1::PhaseSeconds phases;
  phases.set_data(take(reported.data()));
  phases.set_network(take(reported.network()));
  phases.set_straggler(take(reported.straggler()));
  phases.set_offload(take(reported.offload()));
  phases.set_bubble(take(reported.bubble()));
  phases.set_compute(left);
  phases.set_checkpoint(Sound(reported.checkpoint()));
  phases.set_eval(Sound(reported.eval()));
  return phases;
}

// sum = keep * sum + weight * step
void Blend(v1::PhaseSeconds& sum, double keep, const v1::PhaseSeconds& step, double weight) {
  sum.set_compute(keep * sum.compute() + weight * step.compute());
  sum.set_network(keep * sum.network() + weight * step.network());
  sum.set_straggler(keep * sum.straggler() + weight * step.straggler());
  sum.set_data(keep * sum.data() + weight * step.data());
  sum.set_offload(keep * sum.offload() + weight * step.offload());
  sum.set_bubble(keep * sum.bubble() + weight * step.bubble());
  sum.set_checkpoint(keep * sum.checkpoint() + weight * step.checkpoint());
  sum.set_eval(keep * sum.eval() + weight * step.eval());
}

void AddCollective(v1::JobTotals& totals, const v1::CollectiveReport& report) {
  auto& sums = *totals.mutable_collectives();
  const auto found = std::ranges::find_if(sums, [&](const v1::CollectiveReport& sum) {
    return sum.collective() == report.collective() && sum.link() == report.link();
  });
  v1::CollectiveReport& sum = found == sums.end() ? *sums.Add() : *found;
  sum.set_collective(report.collective());
  sum.set_link(report.link());
  sum.set_group_size(report.group_size());
  sum.set_bytes(sum.bytes() + std::max<int64_t>(report.bytes(), 0));
  sum.set_seconds(sum.seconds() + Sound(report.seconds()));
}

void AddDimension(v1::JobTotals& totals, const v1::DimensionReport& report) {
  auto& sums = *totals.mutable_dimensions();
  const auto found = std::ranges::find(sums, report.name(), &v1::DimensionReport::name);
  v1::DimensionReport& sum = found == sums.end() ? *sums.Add() : *found;
  sum.set_name(report.name());
  sum.set_bytes(sum.bytes() + std::max<int64_t>(report.bytes(), 0));
  sum.set_wait_seconds(sum.wait_seconds() + Sound(report.wait_seconds()));
}

}  // namespace

std::array<std::pair<const char*, double>, 7> Causes(const v1::PhaseSeconds& phases) {
  return {{{"compute", phases.compute()},
           {"network", phases.network()},
           {"straggler", phases.straggler()},
           {"data", phases.data()},
           {"offload", phases.offload()},
           {"bubble", phases.bubble()},
           {"checkpoint", phases.checkpoint()}}};
}

void AbsorbTiming(v1::JobRecord& record, const v1::StepReport& step) {
  v1::Job& job = *record.mutable_job();
  v1::JobTotals& totals = *job.mutable_totals();
  const v1::PhaseSeconds phases = PhasesOf(step);
  Blend(*totals.mutable_phase_seconds(), 1, phases, 1);
  for (const v1::CollectiveReport& report : step.collectives()) AddCollective(totals, report);
  for (const v1::DimensionReport& report : step.dimensions()) AddDimension(totals, report);
  if (step.step() > record.furthest_step()) {
    record.set_furthest_step(step.step());
    record.set_useful_seconds(record.useful_seconds() + Sound(step.seconds()));
  }

  // An attempt's first step pays for warming up, so the second replaces it. From there on this is
  // the mean, until it becomes a moving average.
  record.set_attempt_steps(record.attempt_steps() + 1);
  const double counted = static_cast<double>(std::max<int64_t>(record.attempt_steps() - 1, 1));
  const double weight = std::max(kSmoothing, 1 / counted);
  const auto smooth = [&](double old, double now) {
    return (1 - weight) * old + weight * Sound(now);
  };
  record.set_step_seconds(smooth(record.step_seconds(), step.seconds()));
  record.set_step_tokens(smooth(record.step_tokens(), step.tokens()));
  Blend(*record.mutable_step_phases(), 1 - weight, phases, weight);
  for (int index = 0; index < std::min(step.ranks_size(), record.ranks_size()); ++index) {
    v1::RankRecord& rank = *record.mutable_ranks(index);
    rank.set_compute_seconds(smooth(rank.compute_seconds(), step.ranks(index).compute_seconds()));
    rank.set_data_seconds(smooth(rank.data_seconds(), step.ranks(index).data_seconds()));
  }
  if (record.step_seconds() > 0) {
    job.set_tokens_per_second(record.step_tokens() / record.step_seconds());
  }
  // A session has no last step.
  if (job.spec().has_session()) return;
  job.set_seconds_left(std::max<int64_t>(job.plan().total_steps() - step.step(), 0) *
                       record.step_seconds());
}

}  // namespace octet::server
