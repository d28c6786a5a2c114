#pragma once

#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "common/status.h"

namespace octet {

// The RoPE settings of a config.json in either spelling (`rope_theta` with `rope_scaling`, or
// `rope_parameters`) as one object that has `rope_type` and `rope_theta`. Where spellings
// conflict, the one that transformers 5 prefers wins.
absl::StatusOr<nlohmann::json> ReadRopeSettings(const nlohmann::json& config);

// Radians a position for each rotated pair, in the FP32 arithmetic of transformers: at long
// positions a more exact frequency would turn the pair away from where it was trained.
absl::StatusOr<std::vector<float>> ReadRopeFrequencies(const nlohmann::json& config, int head_dim);

}  // namespace octet
