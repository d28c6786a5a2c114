// What clients ask of the coordinator.

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/task.h"
#include "server/admission.h"
#include "server/lifecycle.h"
#include "server/recovery.h"
#include "server/transition.h"

namespace octet::server {
namespace {

// A client that keeps submitting one running spec under new ids must not grow its record for ever.
constexpr int kMaxRequestIds = 64;

absl::Status WrongState(const v1::Job& job, const std::string& advice) {
  return absl::FailedPreconditionError(
      absl::StrCat("job ", job.id(), " is ", StateName(job.state()), "; ", advice));
}

// A copy of a job that has a future.
absl::StatusOr<v1::JobRecord> FindUnfinished(const JobTable& jobs, const std::string& id) {
  const v1::JobRecord* found = jobs.Find(id);
  if (found == nullptr) return UnknownJob(id);
  if (IsFinal(found->job())) {
    return WrongState(found->job(), "it has ended, and only a new submit continues its folder");
  }
  if (found->cancelling()) return WrongState(found->job(), "it is being cancelled");
  return *found;
}

absl::Status CheckCanSave(const State& state, const v1::JobRecord& record) {
  const std::string obstacle = WhyCannotSave(state, record);
  if (obstacle.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("job ", record.job().id(), " cannot save: ", obstacle));
}

}  // namespace

absl::Status Transition::Enqueue(const Submitted& event) {
  OCTET_ASSIGN_OR_RETURN(v1::JobSpec spec, AdmitSpec(event.spec, event.task));
  OCTET_ASSIGN_OR_RETURN(const v1::JobRecord* repeated,
                         AdmitSubmit(state_.jobs, spec, event.task, event.request_id, event.owner));
  v1::JobRecord record;
  if (repeated != nullptr) {
    record = *repeated;
  } else if (state_.jobs.Find(event.job_id) != nullptr) {
    return absl::AbortedError("the id drawn for the job is taken; submit it again");
  } else {
    record.set_number(state_.jobs.NextNumber());
    v1::Job& job = *record.mutable_job();
    job.set_id(event.job_id);
    job.set_owner(event.owner);
    job.set_state(v1::JOB_STATE_QUEUED);
    *job.mutable_spec() = std::move(spec);
    if (!IsTraining(event.task)) *job.mutable_task() = event.task;
    *job.mutable_create_time() = ToTimestamp(now_);
    OCTET_RETURN_IF_ERROR(CheckLimits(state_, job, now_));
  }
  effects_.job_id = effects_.submitted_ids.emplace_back(record.job().id());
  const bool new_request = !event.request_id.empty() &&
                           state_.jobs.FindByRequest(event.request_id) == nullptr &&
                           record.request_ids_size() < kMaxRequestIds;
  if (new_request) record.add_request_ids(event.request_id);
  if (new_request || repeated == nullptr) Save(std::move(record));
  return absl::OkStatus();
}

absl::Status Transition::operator()(const Submitted& event) {
  OCTET_RETURN_IF_ERROR(Enqueue(event));
  Reschedule();
  return absl::OkStatus();
}

absl::Status Transition::operator()(const SubmittedTogether& event) {
  OCTET_RETURN_IF_ERROR(CheckBatch(event));
  for (size_t index = 0; index < event.jobs.size(); ++index) {
    const absl::Status status = Enqueue(event.jobs[index]);
    if (status.ok()) continue;
    Undo(state_, effects_);
    return At(absl::StrCat("nothing was queued; job ", index + 1, " of ", event.jobs.size()),
              status);
  }
  Reschedule();
  return absl::OkStatus();
}

absl::Status Transition::operator()(const CancelRequested& event) {
  const v1::JobRecord* found = state_.jobs.Find(event.job_id);
  if (found == nullptr) return UnknownJob(event.job_id);
  effects_.job_id = event.job_id;
  if (IsFinal(found->job()) || found->cancelling()) return absl::OkStatus();
  v1::JobRecord record = *found;
  if (IsStarted(record.job())) {
    record.set_cancelling(true);
    Settle(std::move(record));
  } else {
    CancelJob(record, now_);
    Save(std::move(record));
    Reschedule();
  }
  return absl::OkStatus();
}

absl::Status Transition::operator()(const PauseRequested& event) {
  OCTET_ASSIGN_OR_RETURN(v1::JobRecord record, FindUnfinished(state_.jobs, event.job_id));
  effects_.job_id = event.job_id;
  if (record.job().state() == v1::JOB_STATE_PAUSED) return absl::OkStatus();
  if (IsStarted(record.job())) {
    OCTET_RETURN_IF_ERROR(CheckCanSave(state_, record));
    Interrupt(record, v1::INTERRUPTION_PAUSE, "");
    // Also an attempt that was ending for another reason.
    record.set_interruption(v1::INTERRUPTION_PAUSE);
  } else {
    PauseJob(record, now_);
  }
  Save(std::move(record));
  Reschedule();
  return absl::OkStatus();
}

absl::Status Transition::operator()(const ResumeRequested& event) {
  OCTET_ASSIGN_OR_RETURN(v1::JobRecord record, FindUnfinished(state_.jobs, event.job_id));
  effects_.job_id = event.job_id;
  if (record.job().state() == v1::JOB_STATE_PAUSED) {
    ResumeJob(record, now_);
  } else if (record.interruption() == v1::INTERRUPTION_PAUSE) {
    // The ranks cannot take their order back.
    record.set_interruption(v1::INTERRUPTION_REQUEUE);
    record.set_requeue_reason("paused and resumed");
  } else {
    return absl::OkStatus();
  }
  Save(std::move(record));
  Reschedule();
  return absl::OkStatus();
}

absl::Status Transition::operator()(const CheckpointRequested& event) {
  OCTET_ASSIGN_OR_RETURN(v1::JobRecord record, FindUnfinished(state_.jobs, event.job_id));
  effects_.job_id = event.job_id;
  if (record.job().state() != v1::JOB_STATE_RUNNING) {
    return WrongState(record.job(), "only a running job has something new to save");
  }
  OCTET_RETURN_IF_ERROR(CheckCanSave(state_, record));
  record.mutable_job()->set_checkpoint_pending(true);
  record.set_pending_checkpoint_step(record.job().step());
  if (!IsEnding(record)) SendSave(record, 0);
  Save(std::move(record));
  return absl::OkStatus();
}

absl::Status Transition::operator()(const DeleteRequested& event) {
  const v1::JobRecord* found = state_.jobs.Find(event.job_id);
  if (found == nullptr) return UnknownJob(event.job_id);
  if (!IsFinal(found->job())) return WrongState(found->job(), "cancel it first");
  Forget(event.job_id);
  return absl::OkStatus();
}

absl::Status Transition::operator()(const DrainRequested& event) {
  if (!state_.nodes.contains(event.node)) return UnknownNode(event.node);
  if (event.keep_jobs && event.requeue) {
    return absl::InvalidArgumentError("set keep_jobs or requeue, not both");
  }
  ChangeStanding(event.node) = {.drained = event.drained};
  for (v1::JobRecord& record : JobsOn(event.node)) {
    if (!WhyCannotSave(state_, record).empty()) continue;
    if (event.requeue) {
      Interrupt(record, v1::INTERRUPTION_REQUEUE, "worker " + event.node + " was drained");
    } else if (event.drained || !DrainedNodeOf(state_, record.job())) {
      record.set_waits_to_move(event.drained && !event.keep_jobs);
    }
    Save(std::move(record));
  }
  MoveOffDrainedNodes();
  Reschedule();
  return absl::OkStatus();
}

}  // namespace octet::server
