#pragma once

#include "common/status.h"
#include "octet/v1/job.pb.h"

namespace octet::client {

enum class ExitStatus {
  kDone = 0,
  kFailed = 1,
  // The usage, the spec or what it names.
  kBadInput = 2,
  // The server was unreachable, the time ran out, or the user interrupted.
  kUnknown = 3,
};

ExitStatus ExitStatusOf(const absl::Status& status);
ExitStatus ExitStatusOf(const v1::Job& job);

}  // namespace octet::client
