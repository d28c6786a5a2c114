#include "worker/model/parameters.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace octet {
namespace {

// Whole tiles of the head's products.
constexpr int64_t kVocabularyMultiple = 128;

using NamedRows = std::vector<std::pair<std::string, int64_t>>;

Parameter Matrix(const NamedRows& parts, int64_t cols) {
  Parameter matrix{.kind = ParameterKind::kMatrix, .cols = cols};
  for (const auto& [name, rows] : parts) {
    matrix.parts.push_back({name + ".weight", {rows, cols}, matrix.size()});
    matrix.rows += rows;
  }
  return matrix;
}

Parameter Bias(const NamedRows& parts) {
  Parameter bias{.kind = ParameterKind::kBias, .rows = 1};
  for (const auto& [name, size] : parts) {
    bias.parts.push_back({name + ".bias", {size}, bias.cols});
    bias.cols += size;
  }
  return bias;
}

Parameter Norm(const std::string& name, int64_t size) {
  return {ParameterKind::kNorm, 1, size, {{name + ".weight", {size}}}};
}

Parameter Embedding(const std::string& name, const ModelConfig& config) {
  const int64_t tiles = (config.vocab_size + kVocabularyMultiple - 1) / kVocabularyMultiple;
  return {ParameterKind::kEmbedding,
          tiles * kVocabularyMultiple,
          config.hidden_size,
          {{name + ".weight", {config.vocab_size, config.hidden_size}}}};
}

}  // namespace

ParameterTable::ParameterTable(const ModelConfig& config) {
  const auto add = [this](Parameter parameter) {
    all.push_back(std::move(parameter));
    return static_cast<ParameterId>(all.size() - 1);
  };
  const int64_t hidden = config.hidden_size;
  const int64_t mlp = config.intermediate_size;

  embedding = add(Embedding("model.embed_tokens", config));
  for (int layer = 0; layer < config.layers; ++layer) {
    const std::string at = absl::StrCat("model.layers.", layer, ".");
    const NamedRows qkv = {{at + "self_attn.q_proj", config.query_width()},
                           {at + "self_attn.k_proj", config.kv_width()},
                           {at + "self_attn.v_proj", config.kv_width()}};
    layers.push_back({
        .attention_norm = add(Norm(at + "input_layernorm", hidden)),
        .qkv = add(Matrix(qkv, hidden)),
        .qkv_bias = config.qkv_bias ? add(Bias(qkv)) : kNoParameter,
        .attention_out = add(Matrix({{at + "self_attn.o_proj", hidden}}, config.query_width())),
        .mlp_norm = add(Norm(at + "post_attention_layernorm", hidden)),
        .gate_up = add(Matrix({{at + "mlp.gate_proj", mlp}, {at + "mlp.up_proj", mlp}}, hidden)),
        .down = add(Matrix({{at + "mlp.down_proj", hidden}}, mlp)),
    });
  }
  final_norm = add(Norm("model.norm", hidden));
  head = config.tied_embeddings ? embedding : add(Embedding("lm_head", config));
}

int64_t ParameterTable::Count() const {
  int64_t count = 0;
  for (const Parameter& parameter : all) {
    for (const ParameterPart& part : parameter.parts) count += part.size();
  }
  return count;
}

}  // namespace octet
