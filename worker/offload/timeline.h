#pragma once

#include <vector>

#include "common/status.h"
#include "kernels/device/backend.h"

namespace octet {

struct RankSeconds {
  double compute = 0;
  // With nothing to do until samples arrive.
  double data = 0;
  // With nothing to do until a transfer ends.
  double wait = 0;
  // With nothing to do until a copy to or from the host or the disk ends.
  double offload = 0;
  // As `wait`, which is for the data-parallel groups.
  double tensor_wait = 0;
  double context_wait = 0;
  double expert_wait = 0;
  double pipeline_wait = 0;

  double AllWaits() const {
    return wait + tensor_wait + context_wait + expert_wait + pipeline_wait;
  }
};

// Divides a device's time by what it spent it on. It places marks among the ops, so a host that
// runs ahead of its device is never held up, and work that the device did not wait for is not
// counted.
class Timeline {
 public:
  using Phase = double RankSeconds::*;

  explicit Timeline(Backend& backend) : backend_(backend) {}

  // Time counts between these two, as computation.
  void Resume() { Enter(&RankSeconds::compute); }
  void Pause() { Enter(nullptr); }

  template <typename Work>
  void During(Phase phase, const Work& work) {
    const bool running = !phases_.empty() && phases_.back() != nullptr;
    if (running) Enter(phase);
    work();
    if (running) Resume();
  }

  void AwaitCopy(const Fence& fence) {
    if (fence) During(&RankSeconds::offload, [&] { backend_.Await(fence); });
  }

  // What has been counted since the last call. It waits for the device, and counting goes on.
  absl::StatusOr<RankSeconds> Take() {
    Pause();
    OCTET_ASSIGN_OR_RETURN(const std::vector<double> intervals, backend_.TakeIntervals());
    RankSeconds seconds;
    // From the last, because others may have placed marks before ours, or taken ours.
    auto interval = intervals.rbegin();
    for (auto phase = phases_.rbegin() + 1; phase != phases_.rend() && interval != intervals.rend();
         ++phase, ++interval) {
      if (*phase != nullptr) seconds.*(*phase) += *interval;
    }
    phases_.clear();
    Resume();
    return seconds;
  }

 private:
  void Enter(Phase phase) {
    phases_.push_back(phase);
    backend_.Mark();
  }

  Backend& backend_;
  std::vector<Phase> phases_;
};

}  // namespace octet
