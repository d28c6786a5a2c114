#pragma once

#include <cstdint>

#include "kernels/device/dtype.h"

// The matrix instructions that a warp has on every card from Ampere on.

namespace octet::cuda {

// sums (16 x 8) += left (16 x 16) * right (16 x 8), in the layouts of the PTX manual.
template <DType kHalf>
__device__ void Multiply(float4& sums, uint4 left, uint32_t upper, uint32_t lower) {
#define OCTET_MMA(types)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types                         \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)               \
      : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(upper), "r"(lower))
  if constexpr (kHalf == DType::kF16) {
    OCTET_MMA("f16.f16");
  } else {
    OCTET_MMA("bf16.bf16");
  }
#undef OCTET_MMA
}

// Of the 8 x 8 matrix that a warp holds in this register.
__device__ inline uint32_t Transposed(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

}  // namespace octet::cuda
