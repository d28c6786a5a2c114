#pragma once

#include <string>

#include "server/state.h"

// Every way in which a job's record changes. Each asserts that the job's state allows it.
namespace octet::server {

// Begins the next attempt of a queued job.
void StartJob(v1::JobRecord& record, const v1::Placement& placement,
              const std::string& worker_instance, absl::Time now);

// Takes in an event of a started job's rank. A result ends the job.
void AbsorbEvent(v1::JobRecord& record, const v1::RankEvent& event, absl::Time now);

// A job that was being stopped counts as cancelled, however its rank ended.
void FailJob(v1::JobRecord& record, v1::ErrorCode code, const std::string& message, absl::Time now);

// For a job that has no rank, or whose rank has ended.
void CancelJob(v1::JobRecord& record, absl::Time now);

}  // namespace octet::server
