#pragma once

#include "server/state.h"

// How the ranks of an attempt end together, and which of them is at fault.
//
// A failure of a rank's own stops the others at once. A broken collective does not: it is what
// bystanders see, so the others first get a hearing in which to end by themselves. If none of them
// brings a failure of its own, the fault lies with one that stays silent.
namespace octet::server {

inline constexpr absl::Duration kHearing = absl::Seconds(5);

// Notes that a rank of a started job has ended, or is lost.
void EndRank(v1::JobRecord& record, int rank, const v1::RankResult& result, absl::Time now);

// Whether the attempt's outcome is decided, so that the ranks that still run must be stopped. It
// ends a hearing that has lasted long enough.
bool DecideOutcome(v1::JobRecord& record, const State& state, absl::Time now);

bool HaveAllEnded(const v1::JobRecord& record);

}  // namespace octet::server
