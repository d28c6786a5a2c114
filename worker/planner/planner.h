#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "worker/engine/layout.h"
#include "worker/planner/request.h"

namespace octet {

// Settles what the spec leaves to `auto`: of the layouts that fit with the least traffic between
// nodes, the fastest, in the widest formats that cost under 10% of the speed. A job that does not
// fit is refused as ResourceExhausted, with its needs and a change that would fit.
//
// It splits the model further than the spec says if the job would not fit otherwise, and on CPU
// ranks that wait for their network also if that is clearly faster.
absl::StatusOr<Layout> PlanLayout(const v1::JobSpec& spec, const PlanRequest& request);

// A split that is expected to be clearly faster than `layout`, if there is one.
std::optional<Layout> FasterSplit(const Layout& layout, const v1::JobSpec& spec,
                                  const PlanRequest& request);

// Measures `memory.offload.dir` if the spec may use it.
absl::StatusOr<DiskFacts> DiskFactsFor(const v1::JobSpec& spec);

}  // namespace octet
