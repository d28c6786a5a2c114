#pragma once

#include "kernels/cuda/hopper/attention.h"
#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/cuda/samples.cuh"

// What attention's backward keeps in its workspace, and the kernels before and after the main one.

namespace octet::cuda::hopper {

// FP32 sums of a gradient that several blocks add to. They lie in pieces of 16 x 64, each in the
// order of a warp's registers.
struct GradientSums {
  static constexpr int kPieceFloats = kWarpRows * kRowHalves;

  // Of the one that starts there.
  __device__ float* PieceAt(int row, int col) const {
    return data + (row * out.cols + col * kWarpRows);
  }

  float* data;
  Tensor out;
  float scale;
};

struct BackwardWorkspace {
  // Of the queries, the keys and the values. The last two have no data if no jobs share them.
  GradientSums sums[3];
  // They follow each other.
  int64_t floats;
  // For each tile of queries and each head, what is added to a row's scores before they are scaled,
  // then to their gradients: minus the log-sum-exp, and minus the sum of out * d_out.
  float* statistics;
  // For each key, how many queries from its own row on attend to it.
  int* spans;
  // With the padding of the last tile of keys.
  int rows;
};

// A thread takes eight values of `out`.
template <int kHeadDim, int kQueries>
__global__ void __launch_bounds__(kThreads)
    PrepareKernel(const __grid_constant__ ops::AttentionBackward op, int full_length,
                  const __grid_constant__ BackwardWorkspace work) {
  AwaitPreviousKernel();
  constexpr int kLanes = kHeadDim / kVector;
  const ops::Attention& forward = op.forward;
  const int heads = forward.settings.shape.heads;
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  const int row = thread / kLanes / heads;
  const int head = thread / kLanes % heads;
  const bool live = row < forward.packing.tokens;
  const Packed<Bf16> out = LoadIf(live, forward.out.as<Bf16>() + int64_t{thread} * kVector);
  const Packed<Bf16> d_out = LoadIf(live, op.d_out.as<Bf16>() + int64_t{thread} * kVector);
  const int64_t place = full_length == 0 ? row * heads + head
                                         : int64_t{row / full_length * heads + head} * full_length +
                                               row % full_length;
  const float log_sum_exp = live ? forward.log_sum_exp.as<float>()[place] : 0;
  for (int64_t i = thread; i < work.floats / 4; i += gridDim.x * kThreads)
    reinterpret_cast<float4*>(work.sums[0].data)[i] = {};

  float dot = Dot(out.Unpack(), d_out.Unpack());
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2)
    dot += __shfl_xor_sync(kAllLanes, dot, distance);
  if (thread % kLanes == 0) {
    float* own = work.statistics + (row / kQueries * heads + head) * 2 * kQueries + row % kQueries;
    own[0] = -log_sum_exp / forward.settings.scale;
    own[kQueries] = -dot;
  }

  if (thread >= work.rows) return;
  const ops::Packing& packing = forward.packing;
  const int key = thread;
  const int rest =
      key < packing.tokens ? packing.starts.as<int32_t>()[SampleOf(packing, key) + 1] - key : 0;
  work.spans[key] = forward.settings.window == 0 ? rest : min(rest, forward.settings.window);
}

// Rounds the sums into their tensors. A thread takes 8 columns of two rows, which four lanes held.
static __global__ void __launch_bounds__(kThreads)
    FinishKernel(const __grid_constant__ BackwardWorkspace work, int tokens) {
  AwaitPreviousKernel();
  constexpr int kPieceThreads = GradientSums::kPieceFloats / (2 * kVector);
  const float* piece =
      work.sums[0].data + ThreadInGrid() / kPieceThreads * GradientSums::kPieceFloats;
  int index = 0;
  while (index < 2 && work.sums[index + 1].data != nullptr && piece >= work.sums[index + 1].data)
    ++index;
  const auto& [data, out, scale] = work.sums[index];
  const int number = (piece - data) / GradientSums::kPieceFloats;
  const int across = static_cast<int>(out.cols) / kRowHalves;
  const int chunk = threadIdx.x % 8;
  const int upper = threadIdx.x / 8 % 8;
  const float* own = piece + (chunk * kWarp + upper * 4) * 4;
  const Floats halves[] = {Load(own).Unpack(), Load(own + kVector).Unpack()};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int row = number / across * kWarpRows + upper + 8 * i;
    if (row >= tokens) return;
    Store(At<Bf16>(out, row, number % across * kRowHalves + chunk * kVector),
          EachOf([&](int j) { return scale * halves[j / 4][j / 2 % 2 * 4 + 2 * i + j % 2]; }));
  }
}

}  // namespace octet::cuda::hopper
