#include "kernels/cuda/patch_writer.cuh"
#include "kernels/ops/expert_shape.h"
#include "kernels/ops/permute.h"

namespace octet::cuda {
namespace {

// Sorting gives each expert a block, and each of its warps a run of the choices. A warp first
// counts its expert in that run, and then places it after all that come earlier.
constexpr int kSortThreads = kSortRuns * kWarp;

// Calls visit(choice, whether it is this block's expert) with all lanes.
template <typename Visit>
__device__ void ForEachInRun(const ops::SortByExpert& op, Visit visit) {
  const int32_t* choices = op.choices.as<int32_t>();
  const int count = op.choices.size();
  const int expert = op.first_expert + blockIdx.x;
  const int length = RoundUp(DivideUp(count, kSortRuns), kWarp);
  const int first = threadIdx.x / kWarp * length + threadIdx.x % kWarp;
#pragma unroll 8
  for (int i = 0; i < length; i += kWarp)
    visit(first + i, first + i < count && __ldg(choices + first + i) == expert);
}

__global__ void __launch_bounds__(kSortThreads)
    CountKernel(const __grid_constant__ ops::SortByExpert op, int* counts) {
  AwaitPreviousKernel();
  int count = 0;
  ForEachInRun(op, [&](int, bool chosen) { count += chosen; });
  count = WarpSum(count);
  if (threadIdx.x % kWarp == 0) counts[blockIdx.x * kSortRuns + threadIdx.x / kWarp] = count;
}

__global__ void __launch_bounds__(kSortThreads)
    PlaceKernel(const __grid_constant__ ops::SortByExpert op, const int* counts) {
  AwaitPreviousKernel();
  __shared__ int shared[kWarp];
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const auto padded_rows = [&](int expert) -> int {
    return RoundUp(WarpSum(counts[expert * kSortRuns + lane]), ops::ExpertShape::kRowMultiple);
  };
  int before = 0;
  for (int expert = warp; expert < blockIdx.x; expert += kSortRuns) before += padded_rows(expert);
  const int start = BlockSum(lane == 0 ? before : 0, shared);
  const int end = start + padded_rows(blockIdx.x);
  const auto& [rows, sources, starts] = op.permutation;
  if (threadIdx.x == 0) starts.as<int32_t>()[blockIdx.x + 1] = end;
  if (ThreadInGrid() == 0) starts.as<int32_t>()[0] = 0;

  int next = start + WarpSum(lane < warp ? counts[blockIdx.x * kSortRuns + lane] : 0);
  ForEachInRun(op, [&](int choice, bool chosen) {
    const unsigned lanes = __ballot_sync(kAllLanes, chosen);
    if (chosen) {
      const int row = next + __popc(lanes & ((1U << lane) - 1));
      op.permutation.rows.as<int32_t>()[choice] = row;
      op.permutation.sources.as<int32_t>()[row] = choice;
    }
    next += __popc(lanes);
  });
}

void SortByExpert(const Launch& launch, const ops::SortByExpert& op) {
  for (const Tensor& places : {op.permutation.rows, op.permutation.sources})
    cudaMemsetAsync(places.data, -1, places.bytes(), launch.stream);
  const int experts = op.permutation.starts.size() - 1;
  auto* counts = static_cast<int*>(launch.scratch);
  Enqueue(launch, CountKernel, {experts, kSortThreads}, op, counts);
  Enqueue(launch, PlaceKernel, {experts, kSortThreads}, op, counts);
}

// Writes each routed row as its token's row of `x`, times its weight if there are any.
template <Output kOutput>
__global__ void __launch_bounds__(kThreads)
    DistributeKernel(const Tensor x, const int32_t* sources, int per_token, const float* weights,
                     const __grid_constant__ Operand routed) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  const Patch patch(routed.rows(), routed.cols());
  Packed<Half> in[kPatchRows];
  float factors[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    const int choice = patch.Inside(i) ? sources[patch.row + i] : -1;
    in[i] = LoadIf(choice >= 0, At<Half>(x, choice / per_token, patch.col));
    factors[i] = choice >= 0 && weights != nullptr ? weights[choice] : 1;
  }
  WritePatch<kOutput>(patch, routed, [&](int i) {
    Floats values = in[i].Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] *= factors[i];
    return values;
  });
}

void Distribute(const Launch& launch, const Tensor& x, const Tensor& sources, int per_token,
                const Tensor& weights, const Operand& routed) {
  ForEachLaunch(launch, routed, [&](auto output) {
    Enqueue(launch, DistributeKernel<decltype(output)::value>,
            {TilesOver(routed.rows(), routed.cols()), kThreads}, x, sources.as<int32_t>(),
            per_token, weights.as<float>(), routed);
  });
}

void Permute(const Launch& launch, const ops::Permute& op) {
  Distribute(launch, op.x, op.sources, op.per_token, {}, op.routed);
}

template <typename Half>
__global__ void __launch_bounds__(kThreads)
    UnpermuteKernel(const __grid_constant__ ops::Unpermute op) {
  AwaitPreviousKernel();
  const int vectors = op.out.cols / kVector;
  const int token = ThreadInGrid() / vectors;
  const int col = ThreadInGrid() % vectors * kVector;
  if (token >= op.out.rows) return;
  Floats sums = LoadIf(static_cast<bool>(op.addend), At<Half>(op.addend, token, col)).Unpack();
#pragma unroll 4
  for (int slot = 0; slot < op.rows.cols; ++slot) {
    const int row = *At<int32_t>(op.rows, token, slot);
    const float weight = op.weights ? *At<float>(op.weights, token, slot) : 1;
    const Floats values = LoadIf(row >= 0, At<Half>(op.routed, row, col)).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) sums[j] += weight * values[j];
  }
  Store(At<Half>(op.out, token, col), sums);
}

void Unpermute(const Launch& launch, const ops::Unpermute& op) {
  WithHalf(op.out, [&]<typename Half>(Half) {
    Enqueue(launch, UnpermuteKernel<Half>, {BlocksFor(op.out.size() / kVector), kThreads}, op);
  });
}

// A warp takes one choice of one token.
template <typename Half>
__global__ void __launch_bounds__(kThreads)
    WeightsGradientKernel(const __grid_constant__ ops::UnpermuteBackward op) {
  AwaitPreviousKernel();
  const int choice = ThreadInGrid() / kWarp;
  if (choice >= op.rows.size()) return;
  const int row = op.rows.as<int32_t>()[choice];
  const int cols = row < 0 ? 0 : op.routed.cols;
  const Half* d_out = At<Half>(op.d_out, choice / static_cast<int>(op.rows.cols), 0);
  float sum = 0;
#pragma unroll 4
  for (int col = threadIdx.x % kWarp * kVector; col < cols; col += kWarp * kVector) {
    const Floats routed = Load(At<Half>(op.routed, row, col)).Unpack();
    const Floats upstream = Load(d_out + col).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) sum += routed[j] * upstream[j];
  }
  sum = WarpSum(sum);
  if (threadIdx.x % kWarp == 0) op.d_weights.as<float>()[choice] = sum;
}

void UnpermuteBackward(const Launch& launch, const ops::UnpermuteBackward& op) {
  if (op.d_routed)
    Distribute(launch, op.d_out, op.sources, op.weights.cols, op.weights, op.d_routed);
  if (!op.d_weights) return;
  WithHalf(op.d_out, [&]<typename Half>(Half) {
    Enqueue(launch, WeightsGradientKernel<Half>, {BlocksFor(op.rows.size() * kWarp), kThreads}, op);
  });
}

const bool kRegistered = Kernels::Register(SortByExpert, Permute, Unpermute, UnpermuteBackward);

}  // namespace
}  // namespace octet::cuda
