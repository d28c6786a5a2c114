#pragma once

#include <span>

#include "common/status.h"
#include "kernels/backend.h"
#include "octet/v1/job_spec.pb.h"
#include "worker/data/dataset.h"
#include "worker/engine/layout.h"
#include "worker/model/parameters.h"

namespace octet {

// What the planner needs to know of the data.
struct Workload {
  const Dataset& dataset;
  // A typical step.
  std::span<const int64_t> samples;
  int64_t max_step_tokens = 0;
  int64_t max_step_samples = 0;
  int longest_sample = 0;
};

// Settles what the spec leaves to `auto`: the fastest layout that fits the device, in the widest
// formats that cost under 10% of the speed. A job that cannot run there is refused.
absl::StatusOr<Layout> PlanLayout(const v1::JobSpec& spec, const ModelConfig& config,
                                  const ParameterTable& table, const Workload& workload,
                                  Backend& backend);

// Replaces each `auto` in the spec with the layout's choice.
void RecordLayout(const Layout& layout, v1::JobSpec& spec);

}  // namespace octet
