#pragma once

#include <optional>
#include <string>
#include <vector>

#include "worker/nn/norm.h"

namespace octet::nn {

// Rotary position embedding. It turns the first two values of a head for each frequency.
struct Rope {
  // Radians a position, with any scaling applied.
  std::vector<float> frequencies;
  // LongRoPE: a sample of more than `short_length` tokens takes these at all its positions.
  std::vector<float> long_frequencies;
  int32_t short_length = INT32_MAX;
  // Multiplies the cosines and sines.
  float magnitude = 1;
};

// The cosines and sines of each position. Layers with the same RoPE share one table.
Tensor RopeTable(Graph& graph, const Rope& rope);

struct AttentionOptions {
  AttentionShape shape;
  // From RopeTable. Absent: no RoPE.
  Tensor rope;
  // How many tokens a token attends to, itself included. 0: all before it.
  int window = 0;
  // Multiplies the scores. Default: one over the root of the head's size.
  std::optional<float> scale;
  // RMS norms `q_norm` and `k_norm` of each head, before RoPE.
  std::optional<NormOptions> head_norms;
  // Each token attends to its whole sample.
  bool bidirectional = false;
  // Each head has a learned score in `sinks` that takes part in its softmax.
  bool sinks = false;
  bool qkv_bias = false;
  bool out_bias = false;
  // The checkpoint has one `qkv_proj`.
  bool fused_projections = false;
};

// o_proj(Attend(q_proj(x), k_proj(x), v_proj(x)))
Value Attention(const std::string& name, const Value& x, const AttentionOptions& options);

// The heads' norms, RoPE and attention, of queries, keys and values that lie side by side.
// It is for a family whose projections are its own, and ignores the options that concern those.
Value Attend(const std::string& name, const Value& qkv, const AttentionOptions& options);

}  // namespace octet::nn
