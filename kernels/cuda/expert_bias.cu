#include "kernels/cuda/tile.cuh"
#include "kernels/ops/expert_bias.h"

// A block takes 64 columns of one expert's rows.

namespace octet::cuda {
namespace {

constexpr int kRowsAtOnce = kThreads / kPatchesAcross;

dim3 BlocksOver(const Tensor& starts, int64_t cols) {
  return dim3(DivideUp(cols, kTileCols), starts.size() - 1);
}

__device__ int OwnColumn() {
  return blockIdx.x * kTileCols + threadIdx.x % kPatchesAcross * kVector;
}

template <typename Visit>
__device__ void ForEachOwnRow(const Tensor& starts, Visit visit) {
  const int32_t* bounds = starts.as<int32_t>() + blockIdx.y;
#pragma unroll 4
  for (int row = bounds[0] + threadIdx.x / kPatchesAcross, end = bounds[1]; row < end;
       row += kRowsAtOnce) {
    visit(row);
  }
}

template <typename Half>
__global__ void __launch_bounds__(kThreads)
    AddKernel(const __grid_constant__ ops::AddExpertBias op) {
  AwaitPreviousKernel();
  const int col = OwnColumn();
  if (col >= op.out.cols) return;
  const Floats bias = Load(op.bias.as<float>() + blockIdx.y * op.out.cols + col).Unpack();
  ForEachOwnRow(op.starts, [&](int row) {
    Floats values = Load(At<Half>(op.out, row, col)).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] += bias[j];
    if (op.sources.as<int32_t>()[row] >= 0) Store(At<Half>(op.out, row, col), values);
  });
}

template <typename Half>
__global__ void __launch_bounds__(kThreads)
    GradientKernel(const __grid_constant__ ops::ExpertBiasGradient op) {
  AwaitPreviousKernel();
  __shared__ Floats shared[kRowsAtOnce][kPatchesAcross];
  const int col = OwnColumn();
  const bool inside = col < op.d_out.cols;
  const auto add = [](Floats& sums, const Floats& values) {
#pragma unroll
    for (int j = 0; j < kVector; ++j) sums[j] += values[j];
  };
  Floats sums = {};
  ForEachOwnRow(op.starts,
                [&](int row) { add(sums, LoadIf(inside, At<Half>(op.d_out, row, col)).Unpack()); });
  shared[threadIdx.x / kPatchesAcross][threadIdx.x % kPatchesAcross] = sums;
  __syncthreads();
  if (threadIdx.x >= kPatchesAcross || !inside) return;
  float* target = op.d_bias.tensor.as<float>() + blockIdx.y * op.d_out.cols + col;
  sums = LoadIf(op.d_bias.accumulate, target).Unpack();
  for (const auto& row : shared) add(sums, row[threadIdx.x]);
  Store(target, sums);
}

void AddExpertBias(const Launch& launch, const ops::AddExpertBias& op) {
  WithHalf(op.out, [&]<typename Half>(Half) {
    Enqueue(launch, AddKernel<Half>, {BlocksOver(op.starts, op.out.cols), kThreads}, op);
  });
}

void ExpertBiasGradient(const Launch& launch, const ops::ExpertBiasGradient& op) {
  WithHalf(op.d_out, [&]<typename Half>(Half) {
    Enqueue(launch, GradientKernel<Half>, {BlocksOver(op.starts, op.d_out.cols), kThreads}, op);
  });
}

const bool kRegistered = Kernels::Register(AddExpertBias, ExpertBiasGradient);

}  // namespace
}  // namespace octet::cuda
