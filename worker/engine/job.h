#pragma once

#include <functional>

#include "octet/v1/rank.pb.h"

namespace octet {

using EventFn = std::function<void(const v1::RankEvent&)>;

// Runs a job from its inputs to its export, telling `emit` of its progress, plan and steps.
v1::RankResult RunJob(const v1::RankStart& start, const EventFn& emit);

}  // namespace octet
