#pragma once

#include "absl/status/statusor.h"
#include "common/progress.h"
#include "octet/v1/task.pb.h"

namespace octet {

// What the job would do on the task's hardware. It reads no weights and opens no GPU. A job that
// does not fit is an answer and not an error.
absl::StatusOr<v1::Plan> MakePlan(const v1::JobSpec& spec, const v1::PlanTask& task, int threads,
                                  const ProgressFn& progress);

}  // namespace octet
