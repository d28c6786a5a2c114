#pragma once

#include <filesystem>
#include <vector>

#include "worker/job/attempt.h"
#include "worker/job/trainer.h"

namespace octet {

// Rank 0 writes the trainer's model. The other ranks meanwhile call Serve, which sends it one
// parameter after another until it calls End.
class Exporter {
 public:
  Exporter(const Attempt& attempt, Trainer& trainer) : attempt_(attempt), trainer_(trainer) {}

  // The model and its tokenizer, into an empty folder.
  absl::Status Write(const std::filesystem::path& folder);
  absl::Status Serve();
  absl::Status End();

 private:
  const Attempt& attempt_;
  Trainer& trainer_;
  const Inputs& inputs_ = trainer_.inputs();
  const ParameterTable& table_ = trainer_.table();
};

}  // namespace octet
