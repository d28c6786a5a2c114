#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "common/files.h"

namespace octet::tensorboard {

// metrics.jsonl as an event file. Each attempt writes a file of its own, from the first step on,
// and unlinks those of earlier attempts. So a reader finds each step once, and what a superseded
// attempt goes on writing reaches nobody.
class EventLog {
 public:
  // `claim` is the number of the attempt's claim on the output folder. `history` is the lines of
  // the steps that the attempt keeps.
  EventLog(std::filesystem::path folder, int64_t claim, std::string_view history);

  // Takes a step's line. After an error, such as a full disk, a later call writes what is owed.
  absl::Status Append(std::string_view line);
  absl::Status Flush();

 private:
  absl::Status Open();

  std::filesystem::path folder_;
  std::filesystem::path path_;
  Descriptor file_;
  std::string unwritten_;
};

}  // namespace octet::tensorboard
