#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "worker/model/config.h"

namespace octet {

enum class ParameterKind : uint8_t {
  kEmbedding,  // the embedding or the head: a matrix that never runs in FP8
  kMatrix,     // a layer's product
  kNorm,
  kBias,
};

// A tensor of the Hugging Face checkpoint, as a run of a parameter's values.
struct ParameterPart {
  std::string name;
  std::vector<int64_t> shape;
  int64_t offset = 0;

  int64_t size() const { return shape.size() == 1 ? shape[0] : shape[0] * shape[1]; }
};

// A trained tensor as the engine holds it: Q, K, V and gate, up are merged, a vector is one row,
// and the vocabulary is padded with rows of zeros that belong to no part.
struct Parameter {
  ParameterKind kind = ParameterKind::kMatrix;
  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<ParameterPart> parts;

  int64_t size() const { return rows * cols; }
  bool is_vector() const { return kind == ParameterKind::kNorm || kind == ParameterKind::kBias; }
};

// An index into ParameterTable::all.
using ParameterId = int;
inline constexpr ParameterId kNoParameter = -1;

struct LayerParameters {
  ParameterId attention_norm, qkv, qkv_bias, attention_out, mlp_norm, gate_up, down;
};

struct ParameterTable {
  explicit ParameterTable(const ModelConfig& config);

  // The model's parameter count, without padding.
  int64_t Count() const;

  std::vector<Parameter> all;
  ParameterId embedding;
  std::vector<LayerParameters> layers;
  ParameterId final_norm;
  ParameterId head;  // `embedding` when tied
};

}  // namespace octet
