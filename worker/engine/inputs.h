#pragma once

#include <filesystem>
#include <optional>

#include "common/progress.h"
#include "octet/v1/job_spec.pb.h"
#include "worker/checkpoint/pretrained.h"
#include "worker/data/prepare.h"
#include "worker/hub/hub.h"

namespace octet {

// Everything that a job reads, found and checked.
struct Inputs {
  // With `data.seq_len` settled.
  v1::JobSpec spec;
  ModelFolder model;
  // A local folder or file, or "bytes".
  std::filesystem::path tokenizer;
  ModelConfig config;
  ParameterTable table;
  // None for a model from scratch.
  std::optional<PretrainedWeights> weights;
  TrainingData data;
};

// The weights come last, so that a fault in the data shows before a long download.
absl::StatusOr<Inputs> LoadInputs(v1::JobSpec spec, int threads, const ProgressFn& progress);

}  // namespace octet
