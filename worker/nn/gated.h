#pragma once

#include <string>

#include "kernels/ops/delta_rule.h"
#include "worker/nn/attention.h"

// The gated modules of hybrid models.

namespace octet::nn {

// x * sigmoid(input . weight). The checkpoint has an nn.Linear for it, which stays in FP32.
Value TokenGate(const std::string& name, const Value& x, const Value& input);

// As Attention, but `q_proj` gives each head a gate for its result too.
Value GatedAttention(const std::string& name, const Value& x, const AttentionOptions& options);

struct DeltaNetOptions {
  ops::DeltaShape shape;
  // How many tokens the convolution spans.
  int64_t taps = 0;
  float norm_epsilon = 0;
};

// Linear attention: a short convolution, the gated delta rule, and a gated norm of each head.
Value GatedDeltaNet(const std::string& name, const Value& x, const DeltaNetOptions& options);

}  // namespace octet::nn
