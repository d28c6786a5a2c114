#include "client/exit_status.h"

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
  if (!HasEnded(job)) return ExitStatus::kUnknown;
  if (job.state() == v1::JOB_STATE_SUCCEEDED) return ExitStatus::kDone;
  return job.failure().code() == v1::ERROR_CODE_INVALID_INPUT ? ExitStatus::kBadInput
                                                              : ExitStatus::kFailed;
}

bool HasEnded(const v1::Job& job) {
  return job.state() == v1::JOB_STATE_SUCCEEDED || job.state() == v1::JOB_STATE_FAILED ||
         job.state() == v1::JOB_STATE_CANCELLED;
}

}  // namespace octet::client
