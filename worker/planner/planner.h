#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/engine/layout.h"
#include "worker/planner/request.h"

namespace octet {

// Settles what the spec leaves to `auto`: of the layouts that fit with the least traffic between
// nodes, the fastest, in the widest formats that cost under 10% of the speed. A job that does not
// fit is refused as ResourceExhausted, with its needs and a change that would fit.
//
// It splits the model further than the spec says if the job would not fit otherwise, and on CPU
// ranks of several nodes also if that is clearly faster.
absl::StatusOr<Layout> PlanLayout(const v1::JobSpec& spec, const PlanRequest& request);

// Replaces each `auto` in the spec with the layout's choice.
void RecordLayout(const Layout& layout, v1::JobSpec& spec);

// For people: how the model is split, and why.
std::string Describe(const Layout& layout);
std::string ExplainLayout(const Layout& layout, const v1::JobSpec& spec,
                          const PlanRequest& request);
// A split that is expected to be clearly faster than `layout`, if there is one.
std::optional<Layout> FasterSplit(const Layout& layout, const v1::JobSpec& spec,
                                  const PlanRequest& request);

// For people.
std::vector<std::string> WarningsAbout(const Layout& layout, const v1::JobSpec& spec,
                                       const PlanRequest& request);

// Measures `memory.offload.dir` if the spec may use it.
absl::StatusOr<DiskFacts> DiskFactsFor(const v1::JobSpec& spec);

}  // namespace octet
