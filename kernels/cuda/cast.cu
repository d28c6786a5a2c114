#include "kernels/cuda/patch_writer.cuh"
#include "kernels/ops/cast.h"

namespace octet::cuda {
namespace {

template <typename T, Output kOutput>
__global__ void __launch_bounds__(kThreads)
    CastKernel(const Tensor source, const __grid_constant__ Operand out) {
  AwaitPreviousKernel();
  const Patch patch(source.rows, source.cols);
  Packed<T> in[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    in[i] = LoadIf(patch.Inside(i), At<T>(source, patch.row + i, patch.col));
  }
  WritePatch<kOutput>(patch, out, [&](int i) { return in[i].Unpack(); });
}

__global__ void __launch_bounds__(kThreads) TransposeKernel(const Tensor source, const Tensor out) {
  AwaitPreviousKernel();
  const Patch patch(source.rows, source.cols);
  uint2 codes[kPatchRows] = {};
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    if (patch.Inside(i)) {
      codes[i] = *reinterpret_cast<uint2*>(At<uint8_t>(source, patch.row + i, patch.col));
    }
  }
  __shared__ TransposedTile tile;
  tile.Stage(codes);
  __syncthreads();
  tile.Flush(patch, out);
}

__global__ void FitScaleKernel(Fp8Scale* scale, float target) {
  AwaitPreviousKernel();
  scale->Fit(scale->measured, target);
  scale->measured = 0;
}

void Cast(const Launch& launch, const ops::Cast& op) {
  const Tensor& source = op.source;
  Operand out = op.out;
  if (op.is_measured) {
    FitScale(launch, out);
    out.fit_to = 0;
  }
  WithAnyType(source, [&]<typename T>(T) {
    ForEachLaunch(launch, out, [&](auto output) {
      Enqueue(launch, CastKernel<T, decltype(output)::value>,
              {TilesOver(source.rows, source.cols), kThreads}, source, out);
    });
  });
}

void TransposeFp8(const Launch& launch, const ops::TransposeFp8& op) {
  Enqueue(launch, TransposeKernel, {TilesOver(op.source.rows, op.source.cols), kThreads}, op.source,
          op.out);
}

const bool kRegistered = Kernels::Register(Cast, TransposeFp8);

}  // namespace

void FitScale(const Launch& launch, const Operand& operand) {
  Enqueue(launch, FitScaleKernel, {1, 1}, operand.scale, operand.fit_to);
}

void Transpose(const Launch& launch, const Operand& operand) {
  if (operand.transposed) TransposeFp8(launch, {operand.values, operand.transposed});
}

}  // namespace octet::cuda
