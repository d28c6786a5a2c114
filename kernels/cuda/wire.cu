#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "kernels/cuda/blocks.cuh"
#include "kernels/cuda/wire.h"

// A warp covers one block of 256 values, so a block's scale needs no shared memory. The grid's
// second axis counts the runs.

namespace octet::cuda {
namespace {

struct E4m3 {};

template <typename Format>
__device__ void Put(const Wire& wire, int message, int64_t begin, const Floats& values) {
  Store(reinterpret_cast<Format*>(wire.message(message)) + begin, values);
}

template <>
__device__ void Put<E4m3>(const Wire& wire, int message, int64_t begin, const Floats& values) {
  const float scale = BlockScale(BlockAmax(values));
  if (threadIdx.x % kWarp == 0) wire.scales(message)[begin / kBlockValues] = scale;
  const auto pair = [&](int i) -> uint32_t {
    return __nv_cvt_float2_to_fp8x2({values[i] / scale, values[i + 1] / scale}, __NV_SATFINITE,
                                    __NV_E4M3);
  };
  *reinterpret_cast<uint2*>(wire.message(message) + begin) = {pair(0) | pair(2) << 16,
                                                              pair(4) | pair(6) << 16};
}

template <typename Format>
__device__ Floats Get(const Wire& wire, int message, int64_t begin) {
  return Load(reinterpret_cast<const Format*>(wire.message(message)) + begin).Unpack();
}

template <>
__device__ Floats Get<E4m3>(const Wire& wire, int message, int64_t begin) {
  const uint2 codes = *reinterpret_cast<const uint2*>(wire.message(message) + begin);
  return Unscaled(DecodeBytes(DType::kE4M3, codes), wire.scales(message)[begin / kBlockValues]);
}

template <typename T, typename Format>
__global__ void __launch_bounds__(kThreads) PackKernel(const __grid_constant__ PackArgs args) {
  AwaitPreviousKernel();
  const int64_t begin = ThreadInGrid() * kVector;
  if (begin >= args.wire.values) return;
  const T* source = args.source.first.as<T>() + blockIdx.y * args.source.stride + begin;
  Put<Format>(args.wire, blockIdx.y, begin, Load(source).Unpack());
}

template <typename T, typename Format>
__global__ void __launch_bounds__(kThreads) UnpackKernel(const __grid_constant__ UnpackArgs args) {
  AwaitPreviousKernel();
  const int64_t begin = ThreadInGrid() * kVector;
  if (begin >= args.wire.values) return;
  T* out = args.out.first.as<T>() + blockIdx.y * args.out.stride + begin;
  Floats sum = LoadIf<T>(args.accumulate, out).Unpack();
#pragma unroll 4
  for (int term = 0; term < args.terms; ++term) {
    const Floats values = Get<Format>(args.wire, blockIdx.y * args.terms + term, begin);
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum[i] += values[i];
  }
  Store(out, sum);
}

// Calls visit(T{}, Format{}, grid).
template <typename Visit>
void WithTypes(const Runs& runs, const Wire& wire, Visit visit) {
  const dim3 grid(BlocksFor(wire.values / kVector), runs.count);
  WithAnyType(runs.first, [&](auto value) {
    if (wire.format == DType::kE4M3) return visit(value, E4m3{}, grid);
    if (wire.format == DType::kBF16) return visit(value, Bf16{}, grid);
    visit(value, float{}, grid);
  });
}

}  // namespace

void Pack(cudaStream_t stream, const PackArgs& args) {
  WithTypes(args.source, args.wire, [&]<typename T, typename Format>(T, Format, dim3 grid) {
    PackKernel<T, Format><<<grid, kThreads, 0, stream>>>(args);
  });
}

void Unpack(cudaStream_t stream, const UnpackArgs& args) {
  WithTypes(args.out, args.wire, [&]<typename T, typename Format>(T, Format, dim3 grid) {
    UnpackKernel<T, Format><<<grid, kThreads, 0, stream>>>(args);
  });
}

}  // namespace octet::cuda
