#pragma once

#include <chrono>
#include <stop_token>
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
// Whether one has come, without waiting.
bool TakeStopSignal();

// Sleeps, and returns false as soon as `stop` is requested.
bool Pause(std::chrono::milliseconds time, const std::stop_token& stop);

// Prints a failure and returns the program's exit status: 0, 2 for bad input, or else 1.
int ExitStatus(const std::string& program, const absl::Status& status);

// Twelve hexadecimal digits.
std::string RandomId();

}  // namespace octet
