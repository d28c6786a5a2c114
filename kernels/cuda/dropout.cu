#include "kernels/cuda/patch_writer.cuh"
#include "kernels/ops/dropout.h"

namespace octet::cuda {
namespace {

template <typename Half>
__global__ void __launch_bounds__(kThreads) ForwardKernel(const __grid_constant__ ops::Dropout op) {
  AwaitPreviousKernel();
  const Patch patch(op.x.rows, op.x.cols);
  Packed<Half> xs[kPatchRows], addends[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    xs[i] = LoadIf(patch.Inside(i), At<Half>(op.x, patch.row + i, patch.col));
    addends[i] =
        LoadIf(patch.Inside(i) && op.addend, At<Half>(op.addend, patch.row + i, patch.col));
  }
  const Floats bias =
      LoadIf(patch.Inside(0) && op.input_bias, op.input_bias.as<float>() + patch.col).Unpack();
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    const int row = patch.row + i;
    const ops::DropoutMask::Row mask = op.mask.RowAt(row);
    const Floats x = xs[i].Unpack(), addend = addends[i].Unpack();
    const Floats out = EachOf([&](int j) {
      return (x[j] + (row < op.tokens ? bias[j] : 0)) * mask.FactorAt(patch.col + j) + addend[j];
    });
    if (patch.Inside(i)) Store(At<Half>(op.out, row, patch.col), out);
  }
}

template <Output kOutput>
__global__ void __launch_bounds__(kThreads)
    BackwardKernel(const __grid_constant__ ops::DropoutBackward op, float* partials) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  const Patch patch(op.d_out.rows, op.d_out.cols);
  Packed<Half> d_outs[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i)
    d_outs[i] = LoadIf(patch.Inside(i), At<Half>(op.d_out, patch.row + i, patch.col));
  Floats sums = {};
  WritePatch<kOutput>(patch, op.d_x, [&](int i) {
    const ops::DropoutMask::Row mask = op.mask.RowAt(patch.row + i);
    const Floats d_out = d_outs[i].Unpack();
    const Floats d_x = EachOf([&](int j) { return d_out[j] * mask.FactorAt(patch.col + j); });
    sums = EachOf([&](int j) { return sums[j] + d_x[j]; });
    return d_x;
  });
  if (kOutput != Output::kMeasure && op.d_bias.tensor) StoreTileSums(patch, sums, partials);
}

void Forward(const Launch& launch, const ops::Dropout& op) {
  WithHalf(op.x, [&]<typename Half>(Half) {
    Enqueue(launch, ForwardKernel<Half>, {TilesOver(op.x.rows, op.x.cols), kThreads}, op);
  });
}

void Backward(const Launch& launch, const ops::DropoutBackward& op) {
  const dim3 tiles = TilesOver(op.d_out.rows, op.d_out.cols);
  ForEachLaunch(launch, op.d_x, [&](auto output) {
    Enqueue(launch, BackwardKernel<decltype(output)::value>, {tiles, kThreads}, op,
            static_cast<float*>(launch.scratch));
  });
  StorePartialSums(launch, tiles.y, op.d_bias);
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace
}  // namespace octet::cuda
