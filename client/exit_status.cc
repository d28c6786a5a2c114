#include "client/exit_status.h"

#include "common/job_state.h"

namespace octet::client {

ExitStatus ExitStatusOf(const absl::Status& status) {
  if (status.ok()) return ExitStatus::kDone;
  if (IsInputError(status) || absl::IsUnauthenticated(status)) return ExitStatus::kBadInput;
  if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
      absl::IsCancelled(status)) {
    return ExitStatus::kUnknown;
  }
  return ExitStatus::kFailed;
}

ExitStatus ExitStatusOf(const v1::Job& job) {
  if (!IsFinal(job)) return ExitStatus::kUnknown;
  if (job.state() == v1::JOB_STATE_SUCCEEDED) return ExitStatus::kDone;
  return job.failure().code() == v1::ERROR_CODE_INVALID_INPUT ? ExitStatus::kBadInput
                                                              : ExitStatus::kFailed;
}

}  // namespace octet::client
