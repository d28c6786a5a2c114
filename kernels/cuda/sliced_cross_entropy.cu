#include "kernels/cuda/vector.cuh"
#include "kernels/ops/sliced_cross_entropy.h"

// In both kernels a block takes a row.

namespace octet::cuda {
namespace {

// Every thread gets the largest. `shared` is as in BlockSum.
template <typename T>
__device__ T BlockMax(T value, T* shared) {
  value = WarpMax(value);
  if (threadIdx.x % kWarp == 0) shared[threadIdx.x / kWarp] = value;
  __syncthreads();
  return WarpMax(shared[threadIdx.x % (kThreads / kWarp)]);
}

template <typename Half>
__global__ void __launch_bounds__(kThreads)
    SummariseKernel(const __grid_constant__ ops::SummariseLogits op) {
  AwaitPreviousKernel();
  __shared__ float maxima[kWarp];
  __shared__ float sums[kWarp];
  __shared__ int places[kWarp];
  const Half* row = At<Half>(op.logits, blockIdx.x, 0);
  const int count = op.count;

  float largest = -INFINITY;
  for (int col = threadIdx.x; col < count; col += kThreads) largest = fmaxf(largest, row[col]);
  largest = BlockMax(largest, maxima);

  float sum = 0;
  int first = count;
  for (int col = threadIdx.x; col < count; col += kThreads) {
    const float logit = row[col];
    sum += expf(logit - largest);
    if (logit == largest) first = min(first, col);
  }
  sum = BlockSum(sum, sums);
  first = -BlockMax(-first, places);
  if (threadIdx.x != 0) return;

  const int64_t label = op.labels.as<int32_t>()[blockIdx.x] - op.first_token;
  op.summaries.as<ops::LogitSummary>()[blockIdx.x] = {
      largest + logf(sum), label >= 0 && label < count ? static_cast<float>(row[label]) : 0,
      largest, static_cast<int32_t>(op.first_token + first)};
}

template <typename Half>
__global__ void __launch_bounds__(kThreads)
    EntropyKernel(const __grid_constant__ ops::SlicedCrossEntropy op) {
  AwaitPreviousKernel();
  const Tensor& logits = op.entropy.logits;
  const ops::LogitSummary whole = op.WholeOf(blockIdx.x);
  if (threadIdx.x == 0) op.WriteResults(blockIdx.x, whole);
  if (!op.entropy.write_gradient) return;
  for (int col = threadIdx.x * kVector; col < logits.cols; col += kThreads * kVector) {
    Half* place = At<Half>(logits, blockIdx.x, col);
    Floats values = Load(place).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j)
      values[j] = op.GradientAt(blockIdx.x, col + j, values[j], whole);
    Store(place, values);
  }
}

void SummariseLogits(const Launch& launch, const ops::SummariseLogits& op) {
  WithHalf(op.logits, [&]<typename Half>(Half) {
    Enqueue(launch, SummariseKernel<Half>, {op.logits.rows, kThreads}, op);
  });
}

void SlicedCrossEntropy(const Launch& launch, const ops::SlicedCrossEntropy& op) {
  const Tensor& logits = op.entropy.logits;
  WithHalf(logits, [&]<typename Half>(Half) {
    Enqueue(launch, EntropyKernel<Half>, {logits.rows, kThreads}, op);
  });
}

const bool kRegistered = Kernels::Register(SummariseLogits, SlicedCrossEntropy);

}  // namespace
}  // namespace octet::cuda
