#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/status.h"
#include "worker/graph/precision.h"

namespace octet {

struct Graph;
namespace nn {
struct Logits;
}

// How a checkpoint may differ from the names that the forward pass uses.
struct CheckpointLayout {
  // A stored name that starts with the first of a pair has the second there instead. The first pair
  // that fits counts.
  std::vector<std::pair<std::string, std::string>> prefixes;
  // If none does, the same for the end of a name.
  std::vector<std::pair<std::string, std::string>> suffixes;
  // The first of a pair is a second name of a tied vector, under which it may be stored too.
  std::vector<std::pair<std::string, std::string>> aliases;
  std::string head = "lm_head.weight";
  // A layer's experts are in one tensor for each projection, which may be in MXFP4.
  bool fused_experts = false;
  // For the text model of a multimodal checkpoint: the key of its config, and its `model_type` on
  // its own.
  std::string text_config_key;
  std::string text_model_type;
  // The modules beside the language model, which are not trained and are exported as they are.
  std::vector<std::string> other_modules;
  // What transformers then calls the module that the forward pass calls `model`.
  std::string text_module;
};

// How a checkpoint's linear layers are quantised, if they are.
struct CheckpointQuantization {
  explicit operator bool() const { return format.codes != CodeFormat::kNone; }

  BaseFormat format;
  // How many rows share an FP8 scale.
  int64_t fp8_block_rows = 0;
  // The modules that are not.
  std::vector<std::string> skipped;
};

// What is read from a config.json. What only one family has is held by its `forward`.
struct ModelConfig {
  std::string model_type;
  int64_t vocab_size = 0;
  // How many of those rows, at the end, the config.json and its checkpoint lack.
  int64_t added_rows = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  int layers = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  // With the key that gives it.
  int64_t max_positions = 0;
  std::string positions_key;
  float norm_epsilon = 0;
  float initializer_range = 0;
  bool tied_embeddings = false;
  // It predicts masked tokens, and not the next one.
  bool masked_lm = false;
  // With experts, the weight of their balancing loss in pretraining.
  std::optional<double> balance_coefficient;
  // The embedding row that lookups do not train, as `padding_idx` in transformers. -1: none.
  int32_t pad_token_id = -1;
  std::vector<int32_t> eos_token_ids;
  // Settings that are read but not applied, each as a sentence for the log.
  std::vector<std::string> notices;

  // Records the model's ops. It is given this config as it is by then.
  std::function<nn::Logits(Graph&, const ModelConfig&)> forward;
  CheckpointLayout checkpoint;
  CheckpointQuantization quantization;
  // The config.json, with RoPE spelled so that transformers 4 and 5 both read it.
  std::string portable_json;
};

// Reads a Hugging Face config.json. What its family cannot compute is refused by name.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& file);

// Grows the embedding and the head to hold the ids below `id_count`, with a notice if that adds
// rows. It never takes rows away.
absl::Status GrowVocabulary(int64_t id_count, ModelConfig& config);

}  // namespace octet
