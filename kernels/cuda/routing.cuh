#pragma once

#include "kernels/cuda/vector.cuh"
#include "kernels/ops/router.h"

namespace octet::cuda {

// ops::BalanceFactor of a sample. A whole warp calls it.
__device__ inline double BalanceFactor(const ops::ExpertShape& experts,
                                       const ops::RoutingSums& sums, int sample) {
  float choices = 0;
  for (int expert = threadIdx.x % kWarp; expert < experts.count; expert += kWarp)
    choices += *At<float>(sums.choices, sample, expert);
  return ops::BalanceFactor(experts, sums.targets.as<int32_t>()[sample], WarpSum(choices));
}

}  // namespace octet::cuda
