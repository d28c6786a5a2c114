#include "server/lifecycle.h"

#include <algorithm>
#include <cassert>

namespace octet::server {
namespace {

// The least weight of the newest step in the smoothed speed.
constexpr double kSmoothing = 0.1;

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
    record.set_stopping(false);
    job.clear_seconds_left();
    *job.mutable_end_time() = ToTimestamp(now);
  }
}

void UpdateSpeed(v1::JobRecord& record, const v1::StepReport& step) {
  v1::Job& job = *record.mutable_job();
  // The first step pays for warming up, so the second replaces it. From there on this is the mean,
  // until it becomes a moving average.
  const double counted = static_cast<double>(std::max<int64_t>(job.totals().steps() - 1, 1));
  const double weight = std::max(kSmoothing, 1 / counted);
  record.set_step_seconds((1 - weight) * record.step_seconds() + weight * step.seconds());
  record.set_step_tokens((1 - weight) * record.step_tokens() + weight * step.tokens());
  if (record.step_seconds() > 0) {
    job.set_tokens_per_second(record.step_tokens() / record.step_seconds());
  }
  job.set_seconds_left(std::max<int64_t>(job.plan().total_steps() - step.step(), 0) *
                       record.step_seconds());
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
  UpdateSpeed(record, step);
}

}  // namespace

void StartJob(v1::JobRecord& record, const v1::Placement& placement,
              const std::string& worker_instance, absl::Time now) {
  Move(record, v1::JOB_STATE_PREPARING, now);
  v1::Job& job = *record.mutable_job();
  job.set_attempt(job.attempt() + 1);
  job.clear_placements();
  *job.add_placements() = placement;
  *job.mutable_start_time() = ToTimestamp(now);
  record.set_worker_instance(worker_instance);
  record.set_sequence(0);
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
  } else if (event.result().has_failure()) {
    FailJob(record, event.result().failure().code(), event.result().failure().message(), now);
  } else if (event.has_result()) {
    Move(record, v1::JOB_STATE_SUCCEEDED, now);
    job.set_summary(event.result().summary());
  }
}

void FailJob(v1::JobRecord& record, v1::ErrorCode code, const std::string& message,
             absl::Time now) {
  if (record.stopping()) return CancelJob(record, now);
  Move(record, v1::JOB_STATE_FAILED, now);
  v1::Job& job = *record.mutable_job();
  job.mutable_failure()->set_code(code);
  job.mutable_failure()->set_message(message);
  job.set_reason(message);
  job.set_retryable(code != v1::ERROR_CODE_INVALID_INPUT && code != v1::ERROR_CODE_DIVERGED);
}

void CancelJob(v1::JobRecord& record, absl::Time now) {
  Move(record, v1::JOB_STATE_CANCELLED, now);
  record.mutable_job()->set_reason("cancelled on request");
}

}  // namespace octet::server
