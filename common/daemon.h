#pragma once

#include <string>

#include "common/status.h"

// What the coordinator and the worker do alike as long-running programs.
namespace octet {

// Sends spdlog's output to standard error, at the level of $SPDLOG_LEVEL or else `info`, and
// ignores SIGPIPE.
void SetUpDaemon(const std::string& program);

// Holds SIGINT and SIGTERM back for WaitForStopSignal. Call it before any thread starts.
void BlockStopSignals();
void WaitForStopSignal();

// Prints a failure and returns the program's exit status: 0, 2 for bad input, or else 1.
int ExitStatus(const std::string& program, const absl::Status& status);

// Twelve hexadecimal digits.
std::string RandomId();

}  // namespace octet
