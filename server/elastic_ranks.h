#pragma once

#include <algorithm>
#include <numeric>

#include "common/spec/parallelism.h"
#include "octet/v1/job.pb.h"

namespace octet::server {

// How many of `most` slots a job takes. Its spec says that it fits on `min_ranks` and on all its
// ranks. Between them it may fit only where the split of its spec, or of its last attempt, divides.
inline int UsableRanks(const v1::Job& job, int min_ranks, int most) {
  if (most >= job.spec().resources().ranks() || most <= min_ranks) return most;
  const int multiple =
      std::lcm(RankMultiple(job.spec().sharding()), RankMultiple(job.plan().spec().sharding()));
  return std::max(min_ranks, most - most % multiple);
}

}  // namespace octet::server
