#pragma once

#include <chrono>

#include "octet/v1/report.pb.h"
#include "worker/engine/engine.h"

namespace octet {

inline double SecondsSince(std::chrono::steady_clock::time_point begin) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
}

// What the engine found in a step that took `seconds` on ranks that hold `memory_bytes` each.
v1::StepReport MakeStepReport(const StepResult& result, double seconds, int64_t memory_bytes);

}  // namespace octet
