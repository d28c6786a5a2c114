#pragma once

#include "kernels/ops/gemm.h"

namespace octet::cuda {

// How many terms may be summed inside Hopper's FP8 tensor cores, which keep about 14 bits. The
// error grows with the number of terms, so backward takes no more than forward has in common
// models.
inline int64_t LongestFp8Sum(const ops::Gemm& gemm) {
  return gemm.role == ops::GemmRole::kForward ? gemm.left.depth() : 8192;
}

}  // namespace octet::cuda
