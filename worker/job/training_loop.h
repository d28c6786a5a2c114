#pragma once

#include "worker/checkpoint/manifest.h"
#include "worker/job/attempt.h"
#include "worker/job/trainer.h"

namespace octet {

// Runs the steps after `from`, with their evaluations and checkpoints. Returns the last one that
// ran, which is before the plan's last if the job was asked to stop.
absl::StatusOr<int64_t> Train(const Attempt& attempt, Trainer& trainer, const Position& from);

}  // namespace octet
