#pragma once

#include "common/progress.h"
#include "common/status.h"
#include "octet/v1/job_spec.pb.h"
#include "octet/v1/task.pb.h"

namespace octet {

// The first samples of `data.train` in file order, before any is held out or repeated. It reads no
// weights, opens no device and leaves `output_dir` alone.
absl::StatusOr<v1::Preview> MakePreview(v1::JobSpec spec, const v1::PreviewTask& task, int threads,
                                        const ProgressFn& progress);

}  // namespace octet
