#pragma once

#include <vector>

#include "common/status.h"
#include "octet/v1/job_spec.pb.h"
#include "worker/graph/precision.h"
#include "worker/parallel/model_part.h"
#include "worker/planner/request.h"

namespace octet {

// What `auto` takes only when nothing else fits. Each is tried after those before it.
enum class Resort : uint8_t { kNone, kNarrowMoments, kInt8Base, kNf4Base };

// The precisions that the spec allows and that can run this model on this device, widest first.
// If there are none, the error names the setting or the size at fault.
absl::StatusOr<std::vector<Precision>> PrecisionChoices(const v1::JobSpec& job,
                                                        const PlanRequest& request, Resort resort);

// Refuses slices whose widths a GPU's GEMMs do not take.
absl::Status CheckSlices(const ModelPart& part, const PlanRequest& request);

}  // namespace octet
