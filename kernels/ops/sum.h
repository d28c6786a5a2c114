#pragma once

#include <vector>

#include "kernels/ops/op.h"

namespace octet::ops {

enum class Summand : uint8_t { kValues, kSquares };

// Adds to `total`, which is in the back end's memory, in a fixed order.
struct AddSum {
  std::vector<Tensor> tensors;
  Summand summand = Summand::kValues;
  double* total = nullptr;

  static const char* name() { return "sums"; }
};

}  // namespace octet::ops
