#pragma once

#include <string>
#include <vector>

#include "client/cluster.h"
#include "client/commands.h"
#include "octet/v1/job_spec.pb.h"

// How a job is laid out on this machine's embedded workers.

namespace octet::client {

bool MayUseGpu(const v1::JobSpec& spec);

// The flags of each of `arguments.workers` workers, which together have just the slots and cores
// for the job's ranks.
absl::StatusOr<std::vector<std::vector<std::string>>> PlanWorkers(const v1::JobSpec& spec,
                                                                  const Arguments& arguments);

// Waits for the workers, and returns how many ranks the job gets: what it asks for, or else every
// GPU, or else one a worker. Refuses a job that would wait for good.
absl::StatusOr<int> AwaitWorkers(const Cluster& cluster, const v1::JobSpec& spec, int workers);

}  // namespace octet::client
