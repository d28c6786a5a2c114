#pragma once

#include "worker/job/job.h"

namespace octet {

// Holds SIGTERM and SIGINT back from this thread, and those that it starts, until StartLifeline.
void HoldStopSignals();

// From now on, and for as long as the process and `signals` last: sends a heartbeat every second,
// takes SIGTERM and SIGINT as a request to save and stop, and ends a rank that is asked to stop
// while it is stuck in preparations.
void StartLifeline(Signals& signals, EventFn emit);

}  // namespace octet
