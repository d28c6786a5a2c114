#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "common/status.h"

namespace octet {

// The files that the holder of a lock is writing: those in `folder` whose names start so.
struct Drafts {
  std::filesystem::path folder;
  std::string prefix;
};

// Waits for the exclusive lock on a descriptor. Meanwhile the growth of the holder's drafts counts
// as this process's work, so that waiting for a long download is no hang. DeadlineExceeded if they
// stay as they are for `patience`.
absl::Status AwaitLock(int descriptor, const Drafts& drafts, std::chrono::milliseconds patience);

}  // namespace octet
