#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/bytes_tokenizer.h"
#include "common/status.h"
#include "octet/v1/job_spec.pb.h"

namespace octet {

struct SpecProblem {
  // Dotted, such as "optimizer.beta1".
  std::string field;
  // Names the field too, and says what to do.
  std::string message;
};

// The first thing wrong with the spec. Opens no file, and holds with or without defaults applied.
std::optional<SpecProblem> FindProblem(const v1::JobSpec& spec);

// FindProblem as an InvalidArgument status.
absl::Status ValidateSpec(const v1::JobSpec& spec);

// Fills in what is unset, and only one field of each exclusive pair. What depends on the model or
// the device stays open: choices say "auto", and `data.seq_len` and `training.micro_batch_tokens`
// stay unset.
v1::JobSpec WithDefaults(v1::JobSpec spec);

// The dotted fields in which `requested` would train something other than `recorded` did. A field
// that `requested` leaves to `auto` matches whatever `recorded` resolved it to.
std::vector<std::string> TrainingDifferences(const v1::JobSpec& recorded,
                                             const v1::JobSpec& requested);

// Whether the text has the form `owner/name` of a model on the Hugging Face Hub.
bool IsHubId(std::string_view text);

// Whether an entry of `data.train` or `data.eval` is on the Hub, as hf://datasets/owner/name is.
inline bool IsHubAddress(std::string_view source) { return source.starts_with("hf://"); }

}  // namespace octet
