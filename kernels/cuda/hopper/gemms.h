#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/ops/glu_linear.h"
#include "kernels/ops/grouped_gemm.h"

// The GEMMs that cuBLASLt has no kernel for, or a slower one. Each returns false, and does nothing,
// on another card than Hopper or if it does not take these arguments.

namespace octet::cuda::hopper {

// Takes a GEMM of whole matrices that has a low-rank term, or a long sum in FP8.
bool TryRun(const Launch& launch, const ops::Gemm& gemm);
bool TryRun(const Launch& launch, const ops::GemmThenGlu& op);
bool TryRun(const Launch& launch, const ops::GemmThenGluBackward& op);
bool TryRun(const Launch& launch, const ops::GroupedGemm& op);

}  // namespace octet::cuda::hopper
