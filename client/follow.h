#pragma once

#include "client/console.h"
#include "client/exit_status.h"
#include "octet/v1/job_service.pb.h"

namespace octet::client {

// Draws the live line, and prints the evaluations among the update's steps.
void ShowUpdate(const v1::WatchJobResponse& update, Console& console);

// Reports a job that has ended: its result on standard output, or else why there is none on the
// console.
ExitStatus ReportOutcome(const v1::Job& job, bool json, Console& console);

}  // namespace octet::client
