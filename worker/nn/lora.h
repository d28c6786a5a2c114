#pragma once

#include <optional>
#include <vector>

#include "kernels/ops/lora.h"
#include "worker/nn/linear.h"

namespace octet::nn {

// Declares the adapters of those projections that the job targets, and records their first half.
// Returns the op that adds their results to `out`, for the caller to record once `out` is written.
std::optional<ops::LoraUp> BeginAdapters(const std::vector<Projection>& projections, const Value& x,
                                         const Value& out);

// The result of the adapter on an nn.Linear with one output, if it has one, before its scale. That
// is the first column, and the others are zero.
Tensor AdaptOneOutput(const std::string& name, const Value& x);

}  // namespace octet::nn
