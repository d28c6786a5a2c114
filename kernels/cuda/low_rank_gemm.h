#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/ops/gemm.h"

namespace octet::cuda {

// A GEMM with its `low_rank` term in one kernel, on Hopper. Its result has 16 bits.
void RunLowRankGemm(const Launch& launch, const ops::Gemm& gemm);

}  // namespace octet::cuda
