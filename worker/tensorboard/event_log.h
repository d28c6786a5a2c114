#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "worker/checkpoint/claim.h"

namespace octet::tensorboard {

// metrics.jsonl as an event file. Each attempt writes a file of its own, from the first step on,
// and puts empty files in place of earlier ones. So a reader finds each step once, and what a
// superseded attempt goes on writing reaches nobody.
class EventLog {
 public:
  // `history` is the lines of the steps that the attempt keeps. `claim` must outlive this object.
  EventLog(const Claim& claim, std::filesystem::path folder, std::string_view history);

  // Takes a step's line. After an error, such as a full disk, a later call writes what is owed.
  absl::Status Append(std::string_view line);
  absl::Status Flush();

 private:
  absl::Status Open();

  const Claim& claim_;
  std::filesystem::path folder_;
  std::filesystem::path path_;
  Descriptor file_;
  std::string unwritten_;
};

}  // namespace octet::tensorboard
