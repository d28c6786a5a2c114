#include <algorithm>

#include "kernels/cuda/operand_writer.cuh"
#include "kernels/ops/layer_norm.h"

namespace octet::cuda {
namespace {

// A warp takes a row and reads it three times, the later ones from cache. The variance is summed
// around the mean, because a difference of squares would cancel in a row with a large offset.
template <Output kOutput>
__global__ void __launch_bounds__(kThreads)
    ForwardKernel(const __grid_constant__ ops::LayerNorm args) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  constexpr int kStride = kWarp * kVector;
  const ops::RmsNorm& norm = args.norm;
  const int64_t row = ThreadInGrid() / kWarp;
  const int cols = row < norm.x.rows ? norm.x.cols : 0;
  const int first = threadIdx.x % kWarp * kVector;
  const Half* x = At<Half>(norm.x, row, 0);
  OperandWriter<kOutput> writer(norm.out);

  float sum = 0;
#pragma unroll 4
  for (int col = first; col < cols; col += kStride) {
    const Floats values = Load(x + col).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) sum += values[j];
  }
  const float mean = WarpSum(sum) / norm.x.cols;

  float squares = 0;
  for (int col = first; col < cols; col += kStride) {
    const Floats values = Load(x + col).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) squares += (values[j] - mean) * (values[j] - mean);
  }
  const float inverse = rsqrtf(WarpSum(squares) / norm.x.cols + norm.epsilon);
  if (first == 0 && cols != 0) norm.inverse_rms.as<float>()[row] = inverse;

  for (int col = first; col < cols; col += kStride) {
    Floats values = Load(x + col).Unpack();
    const Floats weight = Load(norm.weight.as<float>() + col).Unpack();
    const Floats bias = Load(args.bias.as<float>() + col).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      values[j] = row < args.tokens ? (values[j] - mean) * inverse * weight[j] + bias[j] : 0;
    }
    writer.Put(true, row, col, values);
  }
  writer.Record();
}

// A block is as wide as a row and walks down the matrix, so each thread keeps the weight's and the
// bias's gradient of its own columns in registers.
template <typename Half>
__global__ void __launch_bounds__(1024)
    BackwardKernel(const __grid_constant__ ops::RmsNormBackward args, float* partials) {
  AwaitPreviousKernel();
  // One set for each of a row's sums, so that two barriers pass before a set is used again.
  __shared__ float shared[3][kWarp];
  const int col = threadIdx.x * kVector;
  const bool live = col < args.x.cols;
  const float share = 1.0F / args.x.cols;
  const Floats weight = LoadIf(live, args.weight.as<float>() + col).Unpack();
  Floats d_weight = {};
  Floats d_bias = {};

  for (int row = blockIdx.x; row < args.x.rows; row += gridDim.x) {
    Half* target = At<Half>(args.d_x.tensor, row, col);
    const Packed<Half> before = LoadIf(live && args.d_x.accumulate, target);
    Floats x = LoadIf(live, At<Half>(args.x, row, col)).Unpack();
    Floats d_out = LoadIf(live, At<Half>(args.d_out, row, col)).Unpack();
    const float inverse = args.inverse_rms.as<float>()[row];

    float sum = 0;
#pragma unroll
    for (int j = 0; j < kVector; ++j) sum += x[j];
    const float mean = BlockSum(sum, shared[0]) * share;

    float d_sum = 0;
    float dot = 0;
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      x[j] = (x[j] - mean) * inverse;
      d_weight[j] += d_out[j] * x[j];
      d_bias[j] += d_out[j];
      d_out[j] *= weight[j];
      d_sum += d_out[j];
      dot += d_out[j] * x[j];
    }
    const float d_mean = BlockSum(d_sum, shared[1]) * share;
    const float along_x = BlockSum(dot, shared[2]) * share;

    Floats d_x = before.Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) d_x[j] += inverse * (d_out[j] - d_mean - x[j] * along_x);
    if (live) Store(target, d_x);
  }
  if (!live) return;
  Store(partials + blockIdx.x * args.x.cols + col, d_weight);
  Store(partials + (gridDim.x + blockIdx.x) * args.x.cols + col, d_bias);
}

void LayerNorm(const Launch& launch, const ops::LayerNorm& args) {
  const Operand& out = args.norm.out;
  ForEachLaunch(launch, out, [&](auto output) {
    Enqueue(launch, ForwardKernel<decltype(output)::value>,
            {BlocksFor(out.rows() * kWarp), kThreads}, args);
  });
  Transpose(launch, out);
}

void LayerNormBackward(const Launch& launch, const ops::LayerNormBackward& args) {
  const int threads = RoundUp(args.norm.x.cols / kVector, kWarp);
  const int blocks = std::min<int64_t>(
      {launch.multiprocessors * (1024 / threads), kMostPartials, args.norm.x.rows});
  WithHalf(args.norm.x, [&]<typename Half>(Half) {
    Enqueue(launch, BackwardKernel<Half>, {blocks, threads}, args.norm,
            static_cast<float*>(launch.scratch));
  });
  StorePartialSums(launch, blocks, args.norm.x.cols, args.norm.d_weight, args.d_bias);
}

const bool kRegistered = Kernels::Register(LayerNorm, LayerNormBackward);

}  // namespace
}  // namespace octet::cuda
