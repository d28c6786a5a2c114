#pragma once

#include "common/status.h"
#include "octet/v1/rank.pb.h"

namespace octet {

// What `octet-rank --probe` says of this machine. A broken driver can crash or hang only that
// process, and the error then says so.
absl::StatusOr<v1::Probe> ProbeMachine();

}  // namespace octet
