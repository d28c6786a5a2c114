#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/engine/layout.h"
#include "worker/planner/request.h"

namespace octet {

// Settles what the spec leaves to `auto`: of the layouts that fit with the least traffic between
// nodes, the fastest, in the widest formats that cost under 10% of the speed. A job that does not
// fit is refused as ResourceExhausted, with its needs and a change that would fit.
absl::StatusOr<Layout> PlanLayout(const v1::JobSpec& spec, const PlanRequest& request);

// Replaces each `auto` in the spec with the layout's choice.
void RecordLayout(const Layout& layout, v1::JobSpec& spec);

// For people.
std::vector<std::string> WarningsAbout(const Layout& layout, const v1::JobSpec& spec,
                                       const PlanRequest& request);

// Measures `memory.offload.dir` if the spec may use it.
absl::StatusOr<DiskFacts> DiskFactsFor(const v1::JobSpec& spec);

}  // namespace octet
