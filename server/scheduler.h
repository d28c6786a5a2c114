#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/state.h"

namespace octet::server {

// What a node has left to give.
struct Vacancy {
  int cpu_slots = 0;
  std::set<int> gpus;
};

// Only the nodes that can take a job now have an entry.
std::map<std::string, Vacancy> Vacancies(const State& state);

struct Assignment {
  int64_t job_number = 0;
  v1::Placement placement;
};

// The queued jobs to start now, oldest first. A job waits only behind those that want the same
// slots. `device: auto` wants a GPU if any worker that is not lost has one, and else a CPU slot.
std::vector<Assignment> Schedule(const State& state, absl::Time now);

// Why Schedule does not start this queued job.
std::string WaitReason(const State& state, const v1::Job& job, absl::Time now);

}  // namespace octet::server
