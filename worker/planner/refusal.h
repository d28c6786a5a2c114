#pragma once

#include <string>

#include "worker/engine/layout.h"
#include "worker/planner/request.h"

// For a job that does not fit, and whose precision the device can run.
namespace octet {

// What comes closest to fitting.
Layout LeanestLayout(const v1::JobSpec& spec, const PlanRequest& request);

// What that needs by part, and the smallest change that would fit.
std::string ExplainRefusal(const v1::JobSpec& spec, const PlanRequest& request);

}  // namespace octet
