#include "kernels/cuda/patch_writer.cuh"
#include "kernels/ops/clamped_glu.h"

namespace octet::cuda {
namespace {

template <Output kOutput>
__global__ void __launch_bounds__(kThreads)
    ForwardKernel(const __grid_constant__ ops::ClampedGlu op) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  const Patch patch(op.out.rows(), op.out.cols());
  Packed<Half> pairs[kPatchRows][2];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    const Half* address = At<Half>(op.gate_up, patch.row + i, 2 * patch.col);
    pairs[i][0] = LoadIf(patch.Inside(i), address);
    pairs[i][1] = LoadIf(patch.Inside(i), address + kVector);
  }
  WritePatch<kOutput>(patch, op.out, [&](int i) {
    Floats out;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Floats in = pairs[i][half].Unpack();
#pragma unroll
      for (int j = 0; j < kVector / 2; ++j)
        out[half * kVector / 2 + j] = ops::ClampedPair::Of(in[2 * j], in[2 * j + 1]).result;
    }
    return out;
  });
}

template <Output kOutput>
__global__ void __launch_bounds__(kThreads)
    BackwardKernel(const __grid_constant__ ops::ClampedGluBackward op) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  const Patch patch(op.gate_up.rows, op.gate_up.cols);
  Packed<Half> pairs[kPatchRows];
  uint2 upstream[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    pairs[i] = LoadIf(patch.Inside(i), At<Half>(op.gate_up, patch.row + i, patch.col));
    const Half* address = At<Half>(op.d_out, patch.row + i, patch.col / 2);
    upstream[i] = patch.Inside(i) ? *reinterpret_cast<const uint2*>(address) : uint2{};
  }
  WritePatch<kOutput>(patch, op.d_gate_up, [&](int i) {
    Floats values = pairs[i].Unpack();
    const Floats d_out = Packed<Half>{upstream[i].x, upstream[i].y}.Unpack();
#pragma unroll
    for (int j = 0; j < kVector / 2; ++j) {
      const auto pair = ops::ClampedPair::Of(values[2 * j], values[2 * j + 1]);
      values[2 * j] = d_out[j] * pair.by_gate;
      values[2 * j + 1] = d_out[j] * pair.by_up;
    }
    return values;
  });
}

void Forward(const Launch& launch, const ops::ClampedGlu& op) {
  ForEachLaunch(launch, op.out, [&](auto output) {
    Enqueue(launch, ForwardKernel<decltype(output)::value>,
            {TilesOver(op.out.rows(), op.out.cols()), kThreads}, op);
  });
}

void Backward(const Launch& launch, const ops::ClampedGluBackward& op) {
  ForEachLaunch(launch, op.d_gate_up, [&](auto output) {
    Enqueue(launch, BackwardKernel<decltype(output)::value>,
            {TilesOver(op.gate_up.rows, op.gate_up.cols), kThreads}, op);
  });
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace
}  // namespace octet::cuda
