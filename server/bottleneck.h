#pragma once

#include <optional>

#include "server/state.h"

namespace octet::server {

// The share of a step from which a wait counts as the bottleneck. Below it, compute does.
inline constexpr double kBottleneckShare = 0.25;

// What limits the job, by its recent steps. Nothing before a step has been timed.
std::optional<v1::Bottleneck> FindBottleneck(const v1::JobRecord& record);

}  // namespace octet::server
