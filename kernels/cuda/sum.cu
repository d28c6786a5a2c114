#include <algorithm>
#include <span>

#include "kernels/cuda/blocks.cuh"
#include "kernels/ops/sum.h"

// Sums go through partial results in scratch memory, not atomics, so their order is fixed.

namespace octet::cuda {
namespace {

// A block takes eight columns, one memory sector, and its threads share the rows.
__global__ void __launch_bounds__(kThreads)
    ColumnSumKernel(const float* partials, int rows, const GradientSink sink) {
  AwaitPreviousKernel();
  __shared__ float warps[kThreads / kWarp][kVector];
  const int col = blockIdx.x * kVector;
  Floats sums = {};
#pragma unroll 4
  for (int row = threadIdx.x; row < rows; row += kThreads) {
    const Floats values = Load(partials + row * sink.tensor.cols + col).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) sums[j] += values[j];
  }
#pragma unroll
  for (int j = 0; j < kVector; ++j) {
    sums[j] = WarpSum(sums[j]);
    if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp][j] = sums[j];
  }
  __syncthreads();
  if (threadIdx.x >= kVector) return;
  float* target = sink.tensor.as<float>() + col + threadIdx.x;
  float sum = sink.accumulate ? *target : 0;
  for (const auto& warp : warps) sum += warp[threadIdx.x];
  *target = sum;
}

// As many as a kernel's arguments can hold. Most are so small that a launch would take longer.
struct Batch {
  static constexpr int kMost = 64;

  Tensor tensors[kMost];
  int count = 0;
};

__global__ void __launch_bounds__(kThreads, 4)
    PartialSumKernel(const __grid_constant__ Batch batch, bool squares, double* partials) {
  AwaitPreviousKernel();
  __shared__ double shared[kWarp];
  const auto term = [squares](float value) { return squares ? value * value : value; };
  double sum = 0;
  for (int index = 0; index < batch.count; ++index) {
    const Tensor& tensor = batch.tensors[index];
    // Each starts in another block, so that none gets all the small ones.
    const int64_t thread = (blockIdx.x + index) % gridDim.x * kThreads + threadIdx.x;
    const int64_t whole = tensor.size() / kVector * kVector;
    const auto add = [&](auto load) {
#pragma unroll 4
      for (int64_t i = thread * kVector; i < whole; i += gridDim.x * kThreads * kVector) {
        const Floats vector = load(i);
        float run = 0;
#pragma unroll
        for (int j = 0; j < kVector; ++j) run += term(vector[j]);
        sum += run;
      }
    };
    const auto add_plain = [&](const auto* values) {
      add([&](int64_t i) { return Load(values + i).Unpack(); });
      if (whole + thread < tensor.size()) sum += term(values[whole + thread]);
    };
    if (tensor.scales != nullptr) {
      add([&](int64_t i) { return LoadStored(tensor, i); });
    } else if (tensor.dtype == DType::kF32) {
      add_plain(tensor.as<float>());
    } else {
      add_plain(tensor.as<Bf16>());
    }
  }
  sum = BlockSum(sum, shared);
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

__global__ void __launch_bounds__(kMostPartials)
    TotalKernel(const double* partials, int count, double* total) {
  AwaitPreviousKernel();
  __shared__ double shared[kWarp];
  const double sum = BlockSum(threadIdx.x < count ? partials[threadIdx.x] : 0.0, shared);
  if (threadIdx.x == 0) *total += sum;
}

void AddSum(const Launch& launch, const ops::AddSum& op) {
  auto* partials = static_cast<double*>(launch.scratch);
  for (std::span rest = op.tensors; !rest.empty();) {
    Batch batch = {.count = std::min<int>(Batch::kMost, rest.size())};
    std::copy_n(rest.begin(), batch.count, batch.tensors);
    rest = rest.subspan(batch.count);
    const int64_t largest = std::ranges::max(batch.tensors, {}, &Tensor::size).size();
    // All run at once.
    const int blocks = std::min<int64_t>(
        {4 * launch.multiprocessors, kMostPartials, BlocksFor(DivideUp(largest, kVector))});
    Enqueue(launch, PartialSumKernel, {blocks, kThreads}, batch,
            op.summand == ops::Summand::kSquares, partials);
    Enqueue(launch, TotalKernel, {1, kMostPartials}, partials, blocks, op.total);
  }
}

const bool kRegistered = Kernels::Register(AddSum);

}  // namespace

void StorePartialSums(const Launch& launch, int rows, const GradientSink& sink) {
  if (!sink.tensor) return;
  Enqueue(launch, ColumnSumKernel, {sink.tensor.cols / kVector, kThreads},
          static_cast<const float*>(launch.scratch), rows, sink);
}

}  // namespace octet::cuda
