#pragma once

#include <cstdint>

#include "kernels/device/tensor.h"

namespace octet::ops {

struct ExpertShape {
  // Each expert's rows are padded to a multiple of this, the height of a GEMM's tile.
  static constexpr int64_t kRowMultiple = 128;

  explicit operator bool() const { return count > 0; }
  // Holds any routing of so many tokens, so none is dropped and the host need not know it.
  int64_t RoutedRows(int64_t tokens) const {
    return RoundUp(tokens * per_token, kRowMultiple) + count * kRowMultiple;
  }

  int count = 0;
  int per_token = 0;
};

}  // namespace octet::ops
