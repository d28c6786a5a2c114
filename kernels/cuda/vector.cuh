#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "kernels/cuda/enqueue.cuh"

// Threads move eight values at a time, which is one 16-byte access in BF16.

namespace octet::cuda {

using Bf16 = __nv_bfloat16;
using Fp16 = __half;

inline constexpr int kVector = 8;
inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;
inline constexpr int kThreads = 256;
inline constexpr float kLog2E = 1.44269504F;

__device__ inline int Lane() { return threadIdx.x % kWarp; }

struct Floats {
  float values[kVector];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

// value(0) to value(7)
template <typename Value>
__device__ Floats EachOf(Value value) {
  Floats values;
#pragma unroll
  for (int j = 0; j < kVector; ++j) values[j] = value(j);
  return values;
}

__device__ inline float Dot(const Floats& a, const Floats& b) {
  float sum = 0;
#pragma unroll
  for (int j = 0; j < kVector; ++j) sum += a[j] * b[j];
  return sum;
}

// __expf and __fdividef spend as many instructions again on subnormal numbers.
__device__ inline float FastExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float FastExp(float x) { return FastExp2(x * kLog2E); }

__device__ inline float FastInverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Eight values as loaded. Kernels issue all their loads before they unpack the first.
template <typename T>
struct Packed;

template <>
struct alignas(16) Packed<float> {
  Floats floats;

  __device__ static Packed From(const Floats& values) { return {values}; }
  __device__ Floats Unpack() const { return floats; }
};

template <>
struct alignas(16) Packed<Bf16> {
  uint32_t pairs[kVector / 2];

  __device__ static Packed From(const Floats& values) {
    Packed packed;
#pragma unroll
    for (int i = 0; i < kVector / 2; ++i) {
      const __nv_bfloat162 pair = __floats2bfloat162_rn(values[2 * i], values[2 * i + 1]);
      memcpy(&packed.pairs[i], &pair, sizeof(pair));
    }
    return packed;
  }
  __device__ Floats Unpack() const {
    Floats values;
#pragma unroll
    for (int i = 0; i < kVector / 2; ++i) {
      values[2 * i] = __uint_as_float(pairs[i] << 16);
      values[2 * i + 1] = __uint_as_float(pairs[i] & 0xffff0000U);
    }
    return values;
  }
};

template <>
struct alignas(16) Packed<Fp16> {
  uint32_t pairs[kVector / 2];

  __device__ static Packed From(const Floats& values) {
    Packed packed;
#pragma unroll
    for (int i = 0; i < kVector / 2; ++i) {
      const __half2_raw pair = __floats2half2_rn(values[2 * i], values[2 * i + 1]);
      packed.pairs[i] = pair.x | static_cast<uint32_t>(pair.y) << 16;
    }
    return packed;
  }

  __device__ Floats Unpack() const {
    Floats values;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      values[i] = __half2float(__ushort_as_half(static_cast<uint16_t>(pairs[i / 2] >> i % 2 * 16)));
    }
    return values;
  }
};

template <typename T>
__device__ Packed<T> Load(const T* address) {
  Packed<T> packed;
#pragma unroll
  for (int i = 0; i < sizeof(packed) / sizeof(uint4); ++i) {
    reinterpret_cast<uint4*>(&packed)[i] = reinterpret_cast<const uint4*>(address)[i];
  }
  return packed;
}

template <typename T>
__device__ Packed<T> LoadIf(bool present, const T* address) {
  return present ? Load(address) : Packed<T>{};
}

template <typename T>
__device__ void Store(T* address, const Packed<T>& packed) {
#pragma unroll
  for (int i = 0; i < sizeof(packed) / sizeof(uint4); ++i) {
    reinterpret_cast<uint4*>(address)[i] = reinterpret_cast<const uint4*>(&packed)[i];
  }
}

template <typename T>
__device__ void Store(T* address, const Floats& values) {
  Store(address, Packed<T>::From(values));
}

template <typename T>
__device__ T* At(const Tensor& tensor, int64_t row, int64_t col) {
  return tensor.as<T>() + row * tensor.cols + col;
}

template <typename T>
__device__ T WarpSum(T value) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// Over each run of so many lanes.
template <int kLanes = kWarp, typename T>
__device__ T WarpMax(T value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = max(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Every thread gets the sum. `shared` has a slot for each warp, and is free after the next barrier.
template <typename T>
__device__ T BlockSum(T value, T* shared) {
  const int lane = threadIdx.x % kWarp;
  value = WarpSum(value);
  if (lane == 0) shared[threadIdx.x / kWarp] = value;
  __syncthreads();
  return WarpSum(lane < blockDim.x / kWarp ? shared[lane] : T{0});
}

__device__ inline int64_t ThreadInGrid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

inline unsigned BlocksFor(int64_t threads) { return DivideUp(threads, kThreads); }

// Calls visit(T{}) with the C++ type of an FP32 or BF16 tensor.
template <typename Visit>
void WithType(const Tensor& tensor, Visit visit) {
  if (tensor.dtype == DType::kF32) {
    visit(float{});
  } else {
    visit(Bf16{});
  }
}

// The same for an activation, which is BF16 or FP16.
template <typename Visit>
void WithHalf(const Tensor& tensor, Visit visit) {
  if (tensor.dtype == DType::kF16) {
    visit(Fp16{});
  } else {
    visit(Bf16{});
  }
}

// The same for a weight, which may be any of the three.
template <typename Visit>
void WithAnyType(const Tensor& tensor, Visit visit) {
  if (tensor.dtype == DType::kF32) return visit(float{});
  WithHalf(tensor, visit);
}

}  // namespace octet::cuda
