#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

namespace octet {

enum class ParameterKind : uint8_t {
  kEmbedding,  // the embedding, the learned positions or the head: a matrix that never runs in FP8
  kMatrix,     // the weight of a Linear
  kVector,     // a norm's weight, or a bias
  kAdapter,    // LoRA's A or B
  kSmallMatrix,  // a router, a gate, or a convolution's filters
};

// A tensor of the Hugging Face checkpoint, as a run of a parameter's values.
struct ParameterPart {
  std::string name;
  std::vector<int64_t> shape;
  int64_t offset = 0;
  // The checkpoint has the last two axes swapped. `shape` and all offsets count in the parameter's
  // own order.
  bool transposed = false;

  int64_t size() const {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  }
  std::vector<int64_t> stored_shape() const {
    std::vector<int64_t> stored = shape;
    if (transposed) std::swap(stored.end()[-2], stored.back());
    return stored;
  }
  // A tensor with three axes is a matrix for each expert, and this is their height.
  int64_t rows() const { return shape.end()[-2]; }
};

// A vocabulary is padded to whole tiles of the head's GEMMs.
inline constexpr int64_t kVocabularyMultiple = 128;

// A weight as the engine holds it: Q, K, V and gate, up are merged, a vector is one row, and the
// vocabulary is padded with rows of zeros that belong to no part.
struct Parameter {
  ParameterKind kind = ParameterKind::kMatrix;
  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<ParameterPart> parts;
  // From scratch, a vector has this value, and a matrix this share of `initializer_range` as its
  // deviation.
  float initial = 1;
  // What `octet plan` calls a matrix's GEMMs, such as "qkv".
  std::string role;
  // As Node's.
  int layer = -1;
  // One that is frozen has no gradient and no optimizer state.
  bool trained = true;
  // The frozen weight of a Linear under adapters, which is held as Precision::base says.
  bool may_be_quantized = false;
  // Its parts are those of all experts of a layer.
  bool of_experts = false;
  // A small matrix of one row, which is an nn.Linear in transformers.
  bool is_gate = false;

  int64_t size() const { return rows * cols; }
  bool is_vector() const { return kind == ParameterKind::kVector; }
  bool is_adapter() const { return kind == ParameterKind::kAdapter; }
  bool takes_adapter() const { return is_gate || (kind == ParameterKind::kMatrix && !of_experts); }
  // These are small, and stay whole and FP32 on every rank.
  bool is_replicated() const { return is_vector() || kind == ParameterKind::kSmallMatrix; }
};

// An index into ParameterTable::all.
using ParameterId = int;
inline constexpr ParameterId kNoParameter = -1;

// What follows a module's name in the names of its adapter's tensors.
inline constexpr const char* kLoraA = ".lora_A.weight";
inline constexpr const char* kLoraB = ".lora_B.weight";

struct ParameterTable {
  bool has_adapters() const { return adapter_scale != 0; }
  // Under adapters, what is frozen is always read from the base model.
  bool IsInCheckpoints(ParameterId id) const { return all[id].trained || !has_adapters(); }

  // The model's parameter count, without padding.
  int64_t Count(bool only_trained = false) const {
    int64_t count = 0;
    for (const Parameter& parameter : all) {
      if (only_trained && !parameter.trained) continue;
      for (const ParameterPart& part : parameter.parts) count += part.size();
    }
    return count;
  }

  // In the order in which forward first names them. Random initial weights are keyed by it.
  std::vector<Parameter> all;
  ParameterId embedding = kNoParameter;
  ParameterId head = kNoParameter;  // `embedding` when tied
  // Multiplies each adapter's result.
  double adapter_scale = 0;
};

}  // namespace octet
