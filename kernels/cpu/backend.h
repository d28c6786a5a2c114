#pragma once

#include <memory>

#include "kernels/backend.h"

namespace octet {

// Computes in FP32 on OpenBLAS and rounds each op's results to their formats as the GPU does, so
// every precision can be tested without one. Only FP32 is meant to be fast: the other formats go
// through temporary FP32 copies.
std::unique_ptr<Backend> MakeCpuBackend(int threads);

// OpenBLAS takes a processor newer than itself for a Pentium 4, and runs several times slower. This
// returns the OPENBLAS_CORETYPE that mends that, or null if none is needed or one is set.
const char* BetterOpenBlasKernels();

}  // namespace octet
