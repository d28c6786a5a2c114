#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/workspace.h"
#include "kernels/device/kernel_table.h"
#include "kernels/device/operand.h"

// Activations have 16 bits, the width of a matrix is a multiple of 8, and both sides of an FP8 one
// are multiples of 16.

namespace octet::cuda {

class AttentionRunner;
class Gemms;

// What a kernel runs with. The back end checks CUDA's last error after each.
struct Launch {
  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  // Device memory for partial results, free again after each op.
  void* scratch = nullptr;
  Gemms* gemms = nullptr;
  AttentionRunner* attention = nullptr;
  // The card has Hopper's own instructions, which later cards lack too.
  bool is_hopper = false;
  // As in OpLimits.
  bool deterministic = false;
};

// A file registers its kernels as `const bool kRegistered = Kernels::Register(Forward, Backward);`.
using Kernels = KernelTable<const Launch&>;

// Fits the operand's scale to the magnitude that a measuring pass left in it.
void FitScale(const Launch& launch, const Operand& operand);
// Writes the operand's transposed layout, if it has one, from the other.
void Transpose(const Launch& launch, const Operand& operand);

// Sums the first `rows` FP32 rows of the scratch memory, each as wide as the sink, if that is
// present.
void StorePartialSums(const Launch& launch, int rows, const GradientSink& sink);
// The same for two sinks of this width, the rows of the second after those of the first.
inline void StorePartialSums(Launch launch, int rows, int64_t width, const GradientSink& first,
                             const GradientSink& second) {
  StorePartialSums(launch, rows, first);
  launch.scratch = static_cast<float*>(launch.scratch) + rows * width;
  StorePartialSums(launch, rows, second);
}

}  // namespace octet::cuda
