#include "server/lifecycle.h"

#include <cassert>

#include "server/timing.h"

namespace octet::server {
namespace {

bool MayMove(const v1::Job& job, v1::JobState to) {
  switch (to) {
    case v1::JOB_STATE_PREPARING:
      return job.state() == v1::JOB_STATE_QUEUED;
    case v1::JOB_STATE_RUNNING:
    case v1::JOB_STATE_SUCCEEDED:
    case v1::JOB_STATE_FAILED:
      return IsStarted(job);
    case v1::JOB_STATE_CANCELLED:
      return !IsFinal(job);
    default:
      return false;
  }
}

void Move(v1::JobRecord& record, v1::JobState to, absl::Time now) {
  v1::Job& job = *record.mutable_job();
  assert(MayMove(job, to));
  job.set_state(to);
  job.clear_progress();
  if (IsFinal(job)) {
    record.set_cancelling(false);
    record.clear_outcome();
    job.clear_seconds_left();
    *job.mutable_end_time() = ToTimestamp(now);
  }
}

void AbsorbStep(v1::JobRecord& record, const v1::StepReport& step) {
  v1::Job& job = *record.mutable_job();
  job.set_step(step.step());
  *job.mutable_last_step() = step;
  if (step.has_eval_loss()) job.set_eval_loss(step.eval_loss());
  v1::JobTotals& totals = *job.mutable_totals();
  totals.set_steps(totals.steps() + 1);
  totals.set_skipped_steps(totals.skipped_steps() + (step.skipped() ? 1 : 0));
  totals.set_tokens(totals.tokens() + step.tokens());
  totals.set_samples(totals.samples() + step.samples());
  AbsorbTiming(record, step);
}

}  // namespace

void StartJob(v1::JobRecord& record, const std::vector<v1::Placement>& placements,
              const State& state, absl::Time now) {
  Move(record, v1::JOB_STATE_PREPARING, now);
  v1::Job& job = *record.mutable_job();
  job.set_attempt(job.attempt() + 1);
  *job.mutable_start_time() = ToTimestamp(now);
  job.mutable_placements()->Assign(placements.begin(), placements.end());
  record.clear_ranks();
  for (const v1::Placement& placement : placements) {
    record.add_ranks()->set_worker_instance(state.nodes.at(placement.node()).hello.instance());
  }
}

void AbsorbEvent(v1::JobRecord& record, const v1::RankEvent& event, absl::Time now) {
  v1::Job& job = *record.mutable_job();
  if (event.has_progress()) {
    *job.mutable_progress() = event.progress();
  } else if (event.has_plan()) {
    Move(record, v1::JOB_STATE_RUNNING, now);
    *job.mutable_plan() = event.plan();
  } else if (event.has_step()) {
    Move(record, v1::JOB_STATE_RUNNING, now);
    AbsorbStep(record, event.step());
  }
}

void EndJob(v1::JobRecord& record, absl::Time now) {
  assert(record.has_outcome() || record.cancelling());
  const v1::RankResult outcome = record.outcome();
  v1::Job& job = *record.mutable_job();
  if (record.has_outcome() && !outcome.has_failure()) {
    Move(record, v1::JOB_STATE_SUCCEEDED, now);
    job.set_summary(outcome.summary());
    if (outcome.has_preview()) *job.mutable_preview() = outcome.preview();
    if (outcome.has_bench()) *job.mutable_bench() = outcome.bench();
    if (outcome.has_plan()) *job.mutable_dry_run() = outcome.plan();
  } else if (record.cancelling()) {
    CancelJob(record, now);
  } else {
    Move(record, v1::JOB_STATE_FAILED, now);
    const v1::ErrorCode code = outcome.failure().code();
    *job.mutable_failure() = outcome.failure();
    job.set_reason(outcome.failure().message());
    job.set_retryable(code != v1::ERROR_CODE_INVALID_INPUT && code != v1::ERROR_CODE_DIVERGED);
  }
}

void CancelJob(v1::JobRecord& record, absl::Time now) {
  Move(record, v1::JOB_STATE_CANCELLED, now);
  record.mutable_job()->set_reason("cancelled on request");
}

}  // namespace octet::server
