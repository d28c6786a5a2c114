#pragma once

#include <string>

#include "octet/v1/job_service.pb.h"

// What --json prints for jobs, each with a line end. A job is the API's message, and one that
// failed also has `error_code` beside `retryable`.

namespace octet::client {

std::string JobJson(const v1::Job& job);

// {"jobs": [...]}
std::string JobsJson(const v1::ListJobsResponse& list);

// On one line: the job, with the new step reports as `steps`.
std::string UpdateJson(const v1::WatchJobResponse& update);

}  // namespace octet::client
