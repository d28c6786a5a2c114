#pragma once

#include "octet/v1/task.pb.h"

// What the client and the coordinator must agree on about previews, plans and benchmarks.
namespace octet {

inline constexpr int kMaxPreviewSamples = 1000;
inline constexpr int kMaxBenchSteps = 10'000;
inline constexpr int kMaxPlanRanks = 1024;

// A preview and a plan use no device, whichever the spec asks for.
inline bool TakesSlots(const v1::Task& task) { return !task.has_preview() && !task.has_plan(); }

}  // namespace octet
