#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/state.h"

namespace octet::server {

// For this long after its submission, a job that does not fit yet lets later jobs of its own
// priority have the idle slots.
inline constexpr absl::Duration kBackfillWindow = absl::Minutes(10);

// Previews and plans take no slot, but they do take a core each.
inline constexpr int kPreviewsPerNode = 2;

struct Assignment {
  int64_t job_number = 0;
  // One a rank.
  std::vector<v1::Placement> placements;
};

// The queued jobs to start now, by priority and then by age, each with all its ranks. A job that
// does not fit yet has the free slots of one pool kept for it: from jobs of lower priority always,
// and from all once the backfill window has passed. One that no pool could hold keeps none.
// `device: auto` wants GPUs if any worker that is not lost has one, and else CPU slots.
std::vector<Assignment> Schedule(const State& state, absl::Time now);

// Why Schedule does not start this queued job.
std::string WaitReason(const State& state, const v1::Job& job, absl::Time now);

}  // namespace octet::server
