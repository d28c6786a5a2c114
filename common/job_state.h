#pragma once

#include "octet/v1/job.pb.h"

namespace octet {

// Whether the job is in a state that it never leaves.
inline bool IsFinal(const v1::Job& job) {
  return job.state() == v1::JOB_STATE_SUCCEEDED || job.state() == v1::JOB_STATE_FAILED ||
         job.state() == v1::JOB_STATE_CANCELLED;
}

}  // namespace octet
