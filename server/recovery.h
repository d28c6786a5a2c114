#pragma once

#include <optional>
#include <string>

#include "server/state.h"

// The rules for attempts that end before their job is done.
namespace octet::server {

// A node is drained once this many attempts have failed on it within the window.
inline constexpr int kFaultsToDrain = 3;
inline constexpr absl::Duration kFaultWindow = absl::Hours(1);

// A rank that outlives its kill by this much is stuck in the kernel. Its job goes on without it.
inline constexpr absl::Duration kKillPatience = absl::Minutes(2);

// Whether another attempt may do better.
bool IsRetryable(v1::ErrorCode code);

// Before the Nth restart since the last checkpoint: none, and then from a second to a minute.
absl::Duration BackOff(int restart);

// Empty if the started job can be interrupted with no loss of work.
std::string WhyCannotSave(const State& state, const v1::JobRecord& record);

// One of the started job's nodes that is drained, if any is.
std::optional<std::string> DrainedNodeOf(const State& state, const v1::Job& job);

// For an attempt whose ranks have ended. Nothing unless it failed in a way that a machine could
// cause, and an empty name if no single one stands out.
std::optional<std::string> SuspectNode(const v1::JobRecord& record);

// The share of the time since the job first started, pauses aside, that went into steps which had
// not run before.
double Goodput(const v1::JobRecord& record, absl::Time now);

}  // namespace octet::server
