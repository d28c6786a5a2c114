#pragma once

#include "octet/v1/report.pb.h"
#include "worker/engine/engine.h"

namespace octet {

// What the engine found in a step that took `seconds` on ranks that hold `memory_bytes` each.
v1::StepReport MakeStepReport(const StepResult& result, double seconds, int64_t memory_bytes);

}  // namespace octet
