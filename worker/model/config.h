#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "common/status.h"

namespace octet {

// A model family as a description: everything the decoder needs from a config.json.
struct ModelConfig {
  std::string model_type;
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  int layers = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int64_t max_positions = 0;
  // How many tokens a token attends to, itself included. 0: all before it.
  int sliding_window = 0;
  float norm_epsilon = 0;
  float initializer_range = 0;
  bool qkv_bias = false;
  bool tied_embeddings = false;
  // Radians a position for each of the head_dim / 2 rotated pairs, RoPE scaling applied.
  std::vector<float> rope_frequencies;
  // The embedding row that lookups do not train, as `padding_idx` in transformers. -1: none.
  int32_t pad_token_id = -1;
  std::vector<int32_t> eos_token_ids;
  // Settings that are read but not applied, each as a sentence for the log.
  std::vector<std::string> notices;

  int64_t query_width() const { return int64_t{heads} * head_dim; }
  int64_t kv_width() const { return int64_t{kv_heads} * head_dim; }
  int64_t qkv_width() const { return query_width() + 2 * kv_width(); }
};

// Reads a Hugging Face config.json. What the decoder cannot compute is refused by name.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& file);

}  // namespace octet
