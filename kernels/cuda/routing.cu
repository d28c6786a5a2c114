#include "kernels/cuda/routing.cuh"

// The sums behind the balancing loss and the experts' load.

namespace octet::cuda {
namespace {

constexpr int kSumThreads = kWarp * kWarp;

// A block takes a sample and 32 experts, one for each lane. Its warps share the rows.
__global__ void __launch_bounds__(kSumThreads)
    CountKernel(const __grid_constant__ ops::CountRouting op) {
  AwaitPreviousKernel();
  __shared__ float2 warps[kWarp][kWarp];
  const int sample = blockIdx.x;
  const int lane = threadIdx.x % kWarp;
  const int expert = blockIdx.y * kWarp + lane;
  const int experts = op.probabilities.cols;
  const int32_t* starts = op.packing.starts.as<int32_t>();
  const bool counts = expert < experts && op.sums.targets.as<int32_t>()[sample] != 0;
  const int end = counts ? starts[sample + 1] : 0;

  float choices = 0;
  float probabilities = 0;
#pragma unroll 4
  for (int row = starts[sample] + threadIdx.x / kWarp; row < end; row += kWarp) {
    probabilities += *At<float>(op.probabilities, row, expert);
    for (int slot = 0; slot < op.choices.cols; ++slot)
      choices += *At<int32_t>(op.choices, row, slot) == expert;
  }
  warps[threadIdx.x / kWarp][lane] = {choices, probabilities};
  __syncthreads();
  if (threadIdx.x >= kWarp || expert >= experts) return;
  for (int warp = 1; warp < kWarp; ++warp) {
    choices += warps[warp][lane].x;
    probabilities += warps[warp][lane].y;
  }
  // Whole numbers, so their order does not matter.
  atomicAdd(&op.sums.layer_choices[op.router * experts + expert], choices);
  float& all_choices = *At<float>(op.sums.choices, sample, expert);
  float& all_probabilities = *At<float>(op.sums.probabilities, sample, expert);
  all_choices = choices + (op.router == 0 ? 0 : all_choices);
  all_probabilities = probabilities + (op.router == 0 ? 0 : all_probabilities);
}

void CountRouting(const Launch& launch, const ops::CountRouting& op) {
  const dim3 blocks(op.packing.samples, DivideUp(op.probabilities.cols, kWarp));
  Enqueue(launch, CountKernel, {blocks, kSumThreads}, op);
}

__global__ void __launch_bounds__(kSumThreads)
    BalanceLossKernel(const __grid_constant__ ops::BalanceLoss op) {
  AwaitPreviousKernel();
  __shared__ double shared[kWarp];
  double sum = 0;
  for (int sample = threadIdx.x / kWarp; sample < op.sums.choices.rows; sample += kWarp) {
    const double factor = BalanceFactor(op.experts, op.sums, sample);
    for (int expert = threadIdx.x % kWarp; expert < op.experts.count; expert += kWarp) {
      sum += factor * *At<float>(op.sums.choices, sample, expert) *
             *At<float>(op.sums.probabilities, sample, expert);
    }
  }
  sum = BlockSum(sum, shared);
  if (threadIdx.x == 0) *op.sums.balance_loss += sum;
}

void BalanceLoss(const Launch& launch, const ops::BalanceLoss& op) {
  Enqueue(launch, BalanceLossKernel, {1, kSumThreads}, op);
}

const bool kRegistered = Kernels::Register(CountRouting, BalanceLoss);

}  // namespace
}  // namespace octet::cuda
