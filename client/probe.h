#pragma once

#include "common/status.h"
#include "octet/v1/rank.pb.h"

namespace octet::client {

// What `octet-rank --probe` says of this machine.
absl::StatusOr<v1::Probe> ProbeMachine();

}  // namespace octet::client
