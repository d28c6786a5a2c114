#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "worker/graph/op_list.h"

namespace octet {

// The tensors that each micro-batch brings. engine/micro_batch.h describes them.
enum class BatchInput : uint8_t {
  kTokens,
  kRowsByToken,
  kTokenGroups,
  kPositions,
  kRowsByPosition,
  kPositionGroups,
  kTokenTypes,
  kRowsByType,
  kTypeGroups,
  kNoise,
  kGroupNoise,
  kInbox,
  kOutbox,
  kTargetRows,
  kTargetOfRow,
  kTargetWeights,
  kLabels,
};
inline constexpr int kBatchInputs = static_cast<int>(BatchInput::kLabels) + 1;

// What a model asks of the packing of its samples.
struct BatchSettings {
  // The row of a position table for a sample's first token.
  int32_t FirstPosition(int32_t sample_length) const {
    return sample_length > short_length ? short_length : 0;
  }

  int64_t embedding_width = 0;
  // The embedding row that lookups do not train, as `padding_idx` in transformers. -1: none.
  int32_t pad_token_id = -1;
  bool learned_positions = false;
  bool token_types = false;
  // Some op drops values while it trains, and so needs the rows' noise.
  bool dropout = false;
  // Each row predicts its own label, and not that of the next.
  bool masked_lm = false;
  // A sample of more tokens than this has table rows of its own, after those of shorter samples.
  int32_t short_length = INT32_MAX;
};

// FP32 constants with a row for each position.
struct PositionTable {
  int64_t width = 0;
  std::function<void(int64_t row, std::span<float> values)> fill;
};

struct LoraOptions {
  // 0: there are no adapters.
  int rank = 0;
  float dropout = 0;
  // Whether the Linear of this name gets an adapter, and whether its weight may be quantised.
  std::function<bool(const std::string& module)> is_target;
  std::function<bool(const std::string& module)> may_quantize;
};

// What a job changes about its model.
struct TraceOptions {
  // Whether the checkpoint's tensor of this name is frozen. Empty: none is.
  std::function<bool(const std::string& name)> is_frozen;
  // NEFTune.
  bool embedding_noise = false;
  // Of the experts' balancing loss.
  float balance_weight = 0;
  LoraOptions lora;
};

// A model's forward pass and its loss, as the modules of worker/nn record them.
struct Graph {
  Tensor AddParameter(Parameter parameter);
  Tensor Input(BatchInput input);
  Tensor AddTable(PositionTable table);
  // An activation for an op to write.
  Tensor NewActivation(int64_t width, RowKind rows, std::optional<DType> dtype = std::nullopt);
  void Add(ops::AnyOp op) { forward.nodes.push_back({std::move(op), layer}); }

  Tensor TensorOf(ParameterId id) const;
  void Freeze(ParameterId id);
  bool IsFrozen(const std::string& name) const {
    return options.is_frozen && options.is_frozen(name);
  }
  // Of the Linear of this name.
  bool MayQuantize(const std::string& module) const {
    return options.lora.rank > 0 && IsFrozen(module + ".weight") &&
           options.lora.may_quantize(module);
  }

  // The last op is the loss.
  OpList forward;
  ParameterTable parameters;
  // How many of them are a Linear's weight.
  int linears = 0;
  // The numbers of the layers that have a router.
  std::vector<int> expert_layers;
  std::vector<PositionTable> tables;
  BatchSettings batch;

  // While it is traced.
  TraceOptions options;
  int layer = -1;
};

}  // namespace octet
