#pragma once

#include "worker/distributed/process_group.h"
#include "worker/planner/request.h"

namespace octet {

// From the time of a few GEMMs. It takes some hundredths of a second.
absl::StatusOr<CardRates> MeasureCpu(Backend& cpu);

// Fills in the link between a job's nodes, and the rates of CPU ranks, if it has several nodes. All
// ranks call it, and get the same.
absl::Status MeasureRates(Backend& backend, ProcessGroup& world, Fleet& fleet);

}  // namespace octet
