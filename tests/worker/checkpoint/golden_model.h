#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "tests/testing/fixtures.h"
#include "worker/checkpoint/pretrained.h"
#include "worker/models/trace.h"

namespace octet {

// One family's checkpoint in tests/golden.
struct GoldenModel {
  explicit GoldenModel(const std::string& family)
      : folder(testing::SourcePath("tests/golden") / family),
        config(ReadModelConfig(folder / "config.json").value()),
        table(Trace(config)->parameters) {}

  absl::StatusOr<PretrainedWeights> Open(const std::filesystem::path& other) const {
    return PretrainedWeights::Open(other, config, table);
  }

  // Each parameter as the engine holds it.
  std::vector<std::vector<float>> Load(const std::filesystem::path& other) const {
    const PretrainedWeights weights = Open(other).value();
    std::vector<std::vector<float>> all;
    for (const Parameter& parameter : table.all) {
      const std::span<float> values = all.emplace_back(parameter.size());
      for (const ParameterPart& part : parameter.parts) {
        weights.Read(part, 0, values.subspan(part.offset, 2));
        weights.Read(part, 2, values.subspan(part.offset + 2, part.size() - 2));
      }
    }
    return all;
  }

  std::filesystem::path folder;
  ModelConfig config;
  ParameterTable table;
};

}  // namespace octet
