#pragma once

#include <functional>

#include "kernels/communicator.h"
#include "octet/v1/rank.pb.h"

namespace octet {

using EventFn = std::function<void(const v1::RankEvent&)>;

// Runs a job from its inputs to its export, telling `emit` of its progress, plan and steps. A job
// of several ranks needs the store. When a collective leaves a GPU blocked, this does not return:
// it emits the result and ends the process.
v1::RankResult RunJob(const v1::RankStart& start, const EventFn& emit, Store* store = nullptr);

}  // namespace octet
