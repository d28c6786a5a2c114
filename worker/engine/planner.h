#pragma once

#include <optional>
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

// What it needs to know of a job's ranks.
struct Fleet {
  Grid grid;
  // Of the rank that has least. Unset: the back end's.
  std::optional<int64_t> free_bytes;
};

// Settles what the spec leaves to `auto`: of the layouts that fit with the least traffic between
// nodes, the fastest, in the widest formats that cost under 10% of the speed.
// A job that cannot run there is refused.
absl::StatusOr<Layout> PlanLayout(const v1::JobSpec& spec, const ModelConfig& config,
                                  const ParameterTable& table, const Workload& workload,
                                  Backend& backend, const Fleet& fleet = {});

// Replaces each `auto` in the spec with the layout's choice.
void RecordLayout(const Layout& layout, v1::JobSpec& spec);

}  // namespace octet
