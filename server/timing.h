#pragma once

#include <array>
#include <utility>

#include "server/state.h"

// Where a job's time goes.
namespace octet::server {

// What can limit a job, with its seconds.
std::array<std::pair<const char*, double>, 7> Causes(const v1::PhaseSeconds& phases);

// Adds a step, which the totals already count, to the job's sums of time and its smoothed speed.
void AbsorbTiming(v1::JobRecord& record, const v1::StepReport& step);

}  // namespace octet::server
