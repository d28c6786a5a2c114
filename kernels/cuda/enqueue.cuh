#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "kernels/cuda/launch.h"

// On Hopper, a kernel's blocks start while the kernel before it on the stream is still ending
// (programmatic dependent launch). That shortens the gap between the two.

namespace octet::cuda {

// The first statement of every kernel, as tests/kernels/kernel_source_test.cc checks. It returns
// once the kernel before has ended and its writes can be seen.
__device__ inline void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

struct Grid {
  dim3 blocks;
  dim3 threads;
  // Dynamic shared memory.
  size_t shared_bytes = 0;
};

// Static, since files differ in the cards that they are compiled for.
template <typename... Parameters>
static void Enqueue(const Launch& launch, void (*kernel)(Parameters...), const Grid& grid,
                    const std::type_identity_t<Parameters>&... arguments) {
  // Hopper also runs what was compiled for older cards, and that cannot wait.
  constexpr int kArchitectures[] = {__CUDA_ARCH_LIST__};
  constexpr bool kCanWait = std::ranges::count(kArchitectures, 900) > 0;
  cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                               .val = {.programmaticStreamSerializationAllowed = 1}};
  const cudaLaunchConfig_t config = {.gridDim = grid.blocks,
                                     .blockDim = grid.threads,
                                     .dynamicSmemBytes = grid.shared_bytes,
                                     .stream = launch.stream,
                                     .attrs = &early,
                                     .numAttrs = kCanWait && launch.is_hopper ? 1U : 0U};
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace octet::cuda
