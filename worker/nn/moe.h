#pragma once

#include <string>

#include "kernels/ops/activation.h"
#include "worker/nn/value.h"

namespace octet::nn {

struct MoeOptions {
  // The same in all layers of a model.
  ops::ExpertShape experts;
  // Of each expert.
  int64_t intermediate_size = 0;
  ops::Activation activation = ops::Activation::kSilu;
  // Scales the weights of a token's experts so that they add up to 1.
  bool normalize = true;
  // What the checkpoint calls an expert's projections.
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

// A mixture of experts: the router `gate` sends each token through some of the gated MLPs
// `experts.0`, `experts.1` and so on, and their results are added with its weights. No token is
// dropped. The experts may run in FP8 and be quantised, and get no adapters.
Value Moe(const std::string& name, const Value& x, const MoeOptions& options);

// gpt-oss's: the `router` and the experts have biases, their gate is clamped, and the checkpoint
// has a layer's `experts` in four tensors.
Value ClampedMoe(const std::string& name, const Value& x, const ops::ExpertShape& experts,
                 int64_t intermediate_size);

// After the last layer, if any has experts.
void AddBalanceLoss(Graph& graph);

}  // namespace octet::nn
