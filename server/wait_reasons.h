#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/demand.h"

namespace octet::server {

// Why Schedule does not start a queued job. It surveys the cluster once for any number of jobs, so
// it must not outlive a change of the state.
class WaitReasons {
 public:
  WaitReasons(const State& state, absl::Time now) : state_(state), now_(now) {}

  // Never empty.
  std::string For(const v1::JobRecord& record);

 private:
  std::string Obstacle(const v1::JobRecord& record);
  std::string MissingSlots(const Demand& demand) const;

  const State& state_;
  const absl::Time now_;
  bool surveyed_ = false;
  std::optional<int> best_capability_;
  std::map<SlotKind, Pool> pools_;
  // For each job that preempts, one that gives way to it.
  std::map<std::string, std::string> victims_;
};

}  // namespace octet::server
