#pragma once

#include <string>
#include <vector>

#include "server/state.h"

// How a job's state changes. Each function asserts that the present state allows it.
namespace octet::server {

// Begins the next attempt of a queued job, with one placement a rank.
void StartJob(v1::JobRecord& record, const std::vector<v1::Placement>& placements,
              const State& state, absl::Time now);

// Takes in the progress, the plan, a step or a checkpoint of a started job's rank 0.
void AbsorbEvent(v1::JobRecord& record, const v1::RankEvent& event, absl::Time now);

// Ends, pauses or requeues a job whose ranks have all ended. One that was being cancelled counts
// as cancelled unless it succeeded. Returns a line for the log of a job that has not ended.
std::string EndAttempt(v1::JobRecord& record, absl::Time now);

// These are for a job that has no ranks, or whose ranks have ended.
void CancelJob(v1::JobRecord& record, absl::Time now);
void PauseJob(v1::JobRecord& record, absl::Time now);
void ResumeJob(v1::JobRecord& record, absl::Time now);

}  // namespace octet::server
