#pragma once

#include "kernels/device/tensor.h"

namespace octet::ops {

// Puts `count` columns of `source`, from `from` on, into those of `out` from `to` on. `source` may
// be several terms of the height of `out`, one below the other, which are then summed in FP32. Both
// tensors have the activations' format, or are FP32.
struct CopyColumns {
  Tensor source;
  int64_t from = 0;
  GradientSink out;
  int64_t to = 0;
  int64_t count = 0;

  static const char* name() { return "copy columns"; }
  static CopyColumns All(const Tensor& source, const Tensor& out) {
    return {source, 0, {out}, 0, out.cols};
  }
  constexpr int64_t terms() const { return source.rows / out.tensor.rows; }
  constexpr bool sums() const { return terms() > 1 || out.accumulate; }
};

}  // namespace octet::ops
