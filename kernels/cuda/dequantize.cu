#include "kernels/cuda/patch_writer.cuh"
#include "kernels/ops/dequantize.h"

namespace octet::cuda {
namespace {

// The eight values from `index` on, which is a multiple of eight.
__device__ Floats ValuesAt(const QuantizedMatrix& source, int64_t index, const float* nf4_levels) {
  // Counted in eights, so that a 32-bit division will do.
  const float scale = source.scales()[static_cast<uint32_t>(index / kVector) /
                                      static_cast<uint32_t>(source.block / kVector)];
  Floats values;
  if (source.format == CodeFormat::kNf4) {
    const uint32_t word = *reinterpret_cast<const uint32_t*>(source.codes() + index / 2);
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] = nf4_levels[word >> 4 * (j ^ 1) & 15] * scale;
    return values;
  }
  const uint64_t word = *reinterpret_cast<const uint64_t*>(source.codes() + index);
#pragma unroll
  for (int j = 0; j < kVector; ++j) {
    const auto code = static_cast<uint8_t>(word >> 8 * j);
    values[j] = source.format == CodeFormat::kInt8
                    ? Int8Value(static_cast<int8_t>(code), scale)
                    : __half2float(__nv_cvt_fp8_to_halfraw(code, __NV_E4M3)) * scale;
  }
  return values;
}

template <Output kOutput>
__global__ void __launch_bounds__(kThreads)
    DequantizeKernel(const QuantizedMatrix source, const __grid_constant__ Operand out) {
  AwaitPreviousKernel();
  // Constant memory would serve the lanes' different codes one after another.
  __shared__ float nf4_levels[kNf4Codes];
  if (threadIdx.x < kNf4Codes) nf4_levels[threadIdx.x] = Nf4Level(threadIdx.x);
  __syncthreads();

  const Patch patch(source.rows, source.cols);
  WritePatch<kOutput>(patch, out, [&](int i) {
    const int64_t row = patch.row + i;
    return patch.Inside(i) ? ValuesAt(source, row * source.cols + patch.col, nf4_levels) : Floats{};
  });
}

void Dequantize(const Launch& launch, const ops::Dequantize& op) {
  const QuantizedMatrix& source = op.source;
  ForEachLaunch(launch, op.out, [&](auto output) {
    Enqueue(launch, DequantizeKernel<decltype(output)::value>,
            {TilesOver(source.rows, source.cols), kThreads}, source, op.out);
  });
}

const bool kRegistered = Kernels::Register(Dequantize);

}  // namespace
}  // namespace octet::cuda
