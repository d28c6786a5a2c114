#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "tests/testing/bytes.h"

// Each parser of users' files has one target, which libFuzzer and the property tests share.
namespace octet::fuzz {

using testing::BytesOf;

struct Target {
  // Inputs that the parser accepts, for mutations to start from.
  std::vector<std::string> seeds;
  // Parses any bytes and returns the parser's refusal, if any. A broken property of what it
  // accepted is an Internal error. `scratch` is a folder for the input's files.
  absl::Status (*parse)(std::string_view bytes, const std::filesystem::path& scratch);
};

Target AdapterConfigs();
Target Csv();
Target JsonRows();
Target Listings();
Target Manifests();
Target Metrics();
Target Rows();
Target Safetensors();
Target Spec();
Target Templates();
Target TokenFiles();
Target TokenizerConfigs();
Target Tokenizers();
Target Turns();
Target Users();
Target WeightIndices();

// Whether a target's result is a finding: any error that does not blame the input.
inline bool IsFinding(const absl::Status& status) { return !status.ok() && !IsInputError(status); }

inline absl::Status Holds(bool holds, const char* property) {
  return holds ? absl::OkStatus() : absl::InternalError(std::string("broken: ") + property);
}

// Replaces the file at `path`, and returns the path.
std::filesystem::path Put(const std::filesystem::path& path, std::string_view bytes);

}  // namespace octet::fuzz
