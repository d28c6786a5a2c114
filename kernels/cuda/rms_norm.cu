#include <algorithm>

#include "kernels/cuda/operand_writer.cuh"
#include "kernels/ops/rms_norm.h"

namespace octet::cuda {
namespace {

// A warp takes a row and reads it twice, the second time from cache, so any width needs few
// registers and no barrier.
template <Output kOutput>
__global__ void __launch_bounds__(kThreads)
    ForwardKernel(const __grid_constant__ ops::RmsNorm args) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  const int64_t row = ThreadInGrid() / kWarp;
  const int cols = row < args.x.rows ? args.x.cols : 0;
  const int first = threadIdx.x % kWarp * kVector;
  const Half* x = At<Half>(args.x, row, 0);
  OperandWriter<kOutput> writer(args.out);

  constexpr int kInFlight = 4;
  constexpr int kStride = kWarp * kVector;
  const auto load = [&](int col, Packed<Half>(&in)[kInFlight]) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      in[i] = LoadIf(col + i * kStride < cols, x + col + i * kStride);
  };
  float squares = 0;
  for (int col = first; col < cols; col += kInFlight * kStride) {
    Packed<Half> in[kInFlight];
    load(col, in);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Floats values = in[i].Unpack();
#pragma unroll
      for (int j = 0; j < kVector; ++j) squares += values[j] * values[j];
    }
  }
  const float inverse = rsqrtf(WarpSum(squares) / args.x.cols + args.epsilon);
  if (first == 0 && cols != 0) args.inverse_rms.as<float>()[row] = inverse;

  for (int begin = first; begin < cols; begin += kInFlight * kStride) {
    Packed<Half> in[kInFlight];
    load(begin, in);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int col = begin + i * kStride;
      if (col >= cols) break;
      Floats values = in[i].Unpack();
      const Floats weight = Load(args.weight.as<float>() + col).Unpack();
#pragma unroll
      for (int j = 0; j < kVector; ++j)
        values[j] = values[j] * inverse * (weight[j] + args.weight_offset);
      if (args.addend.data != nullptr) {
        const Floats addend = Load(At<Half>(args.addend, row, col)).Unpack();
#pragma unroll
        for (int j = 0; j < kVector; ++j) values[j] += addend[j];
      }
      writer.Put(true, row, col, values);
    }
  }
  writer.Record();
}

constexpr int kRowsAtOnce = 2;

// A block is as wide as a row and walks down the matrix, so each thread keeps the weight gradient
// of its own columns in registers and every value is read once.
template <typename Half>
__global__ void __launch_bounds__(1024)
    BackwardKernel(const __grid_constant__ ops::RmsNormBackward args, float* partials) {
  AwaitPreviousKernel();
  // Two sets take turns, which leaves one barrier for each sum.
  __shared__ float shared[2][kWarp];
  const int col = threadIdx.x * kVector;
  const bool live = col < args.x.cols;
  Floats weight = LoadIf(live, args.weight.as<float>() + col).Unpack();
#pragma unroll
  for (int j = 0; j < kVector; ++j) weight[j] += args.weight_offset;
  Floats d_weight = {};

  for (int first = blockIdx.x * kRowsAtOnce; first < args.x.rows;
       first += gridDim.x * kRowsAtOnce) {
    Packed<Half> xs[kRowsAtOnce], d_outs[kRowsAtOnce], d_xs[kRowsAtOnce];
    float inverses[kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kRowsAtOnce; ++i) {
      const bool inside = live && first + i < args.x.rows;
      xs[i] = LoadIf(inside, At<Half>(args.x, first + i, col));
      d_outs[i] = LoadIf(inside, At<Half>(args.d_out, first + i, col));
      d_xs[i] = LoadIf(inside && args.d_x.accumulate, At<Half>(args.d_x.tensor, first + i, col));
      inverses[i] = inside ? args.inverse_rms.as<float>()[first + i] : 0;
    }
#pragma unroll
    for (int i = 0; i < kRowsAtOnce; ++i) {
      const Floats x = xs[i].Unpack();
      const Floats d_out = d_outs[i].Unpack();
      const float inverse = inverses[i];
      float dot = 0;
#pragma unroll
      for (int j = 0; j < kVector; ++j) {
        dot += d_out[j] * x[j] * weight[j];
        d_weight[j] += d_out[j] * x[j] * inverse;
      }
      const float along_x = BlockSum(dot, shared[i % 2]) * inverse * inverse / args.x.cols;
      Floats d_x = d_xs[i].Unpack();
#pragma unroll
      for (int j = 0; j < kVector; ++j) d_x[j] += inverse * (d_out[j] * weight[j] - x[j] * along_x);
      if (live && first + i < args.x.rows) Store(At<Half>(args.d_x.tensor, first + i, col), d_x);
    }
  }
  if (live) Store(partials + blockIdx.x * args.x.cols + col, d_weight);
}

void RmsNorm(const Launch& launch, const ops::RmsNorm& args) {
  ForEachLaunch(launch, args.out, [&](auto output) {
    Enqueue(launch, ForwardKernel<decltype(output)::value>,
            {BlocksFor(args.x.rows * kWarp), kThreads}, args);
  });
  // A block holds too few rows to transpose them, and this reads one byte a value, mostly from L2.
  Transpose(launch, args.out);
}

void RmsNormBackward(const Launch& launch, const ops::RmsNormBackward& args) {
  const int threads = RoundUp(args.x.cols / kVector, kWarp);
  const int blocks = std::min<int64_t>({launch.multiprocessors * (1024 / threads), kMostPartials,
                                        DivideUp(args.x.rows, kRowsAtOnce)});
  WithHalf(args.x, [&]<typename Half>(Half) {
    Enqueue(launch, BackwardKernel<Half>, {blocks, threads}, args,
            static_cast<float*>(launch.scratch));
  });
  StorePartialSums(launch, blocks, args.d_weight);
}

const bool kRegistered = Kernels::Register(RmsNorm, RmsNormBackward);

}  // namespace
}  // namespace octet::cuda
