#pragma once

#include <cuda_fp8.h>

#include <type_traits>

#include "kernels/cuda/vector.cuh"

// The kernel that computes a tensor also writes it as an operand, so that FP8 needs no pass of its
// own for the largest magnitude, the cast or the transpose.

namespace octet::cuda {

// What one launch does with its results. Current scaling is a measuring launch, then a writing one.
enum class Output { kMeasure, kBF16, kF16, kE4M3, kE5M2 };

constexpr bool IsFp8(Output output) { return output == Output::kE4M3 || output == Output::kE5M2; }

constexpr bool IsHalf(Output output) { return output == Output::kBF16 || output == Output::kF16; }

// The type of the activations that go with an output.
template <Output kOutput>
using HalfOf = std::conditional_t<kOutput == Output::kF16, Fp16, Bf16>;

// Calls run(std::integral_constant<Output, ...>) for each launch that the operand needs.
template <typename Run>
void ForEachLaunch(const Launch& launch, const Operand& operand, Run run) {
  using enum Output;
  if (operand.dtype() == DType::kBF16) return run(std::integral_constant<Output, kBF16>{});
  if (operand.dtype() == DType::kF16) return run(std::integral_constant<Output, kF16>{});
  if (operand.fit_to != 0) {
    run(std::integral_constant<Output, kMeasure>{});
    FitScale(launch, operand);
  }
  if (operand.dtype() == DType::kE4M3) return run(std::integral_constant<Output, kE4M3>{});
  run(std::integral_constant<Output, kE5M2>{});
}

// Of values that are scaled already. It saturates.
template <DType kFormat>
__device__ uint2 EncodeFp8(const Floats& values) {
  const auto pair = [&](int i) -> uint32_t {
    return __nv_cvt_float2_to_fp8x2({values[i], values[i + 1]}, __NV_SATFINITE,
                                    kFormat == DType::kE5M2 ? __NV_E5M2 : __NV_E4M3);
  };
  return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

template <Output kOutput>
class OperandWriter {
 public:
  __device__ explicit OperandWriter(const Operand& operand) : operand_(operand) {
    if constexpr (IsFp8(kOutput)) scale_ = operand.scale->scale;
  }

  // Takes eight values of a row, and returns their FP8 codes. Outside the matrix they must be zero.
  __device__ uint2 Put(bool inside, int64_t row, int64_t col, Floats values) {
    uint2 codes = {};
    if constexpr (IsHalf(kOutput)) {
      if (inside) Store(At<HalfOf<kOutput>>(operand_.values, row, col), values);
    } else if constexpr (kOutput == Output::kMeasure) {
      Observe(values);
    } else {
      codes = Encode(values);
      if (inside && operand_.values) {
        *reinterpret_cast<uint2*>(At<uint8_t>(operand_.values, row, col)) = codes;
      }
    }
    return codes;
  }

  // The same for a kernel that stores the codes itself.
  __device__ uint2 Encode(Floats values) {
    Observe(values);
    return EncodeFp8<kFormat>(values);
  }

  // Adds what the block's kThreads threads saw to the scale's record, with one set of atomics. It
  // is a barrier unless the output has 16 bits.
  __device__ void Record() const {
    if constexpr (!IsHalf(kOutput)) RecordBlock();
  }

  // The same for one warp. One call in the grid is the first.
  __device__ void RecordWarp(bool is_first) const {
    const uint3 seen = SeenByWarp();
    if (threadIdx.x % kWarp == 0) AddToRecord(seen, is_first);
  }

 private:
  static constexpr DType kFormat = kOutput == Output::kE5M2 ? DType::kE5M2 : DType::kE4M3;

  // Also scales the values.
  __device__ void Observe(Floats& values) {
    float largest = fabsf(values[0]);
    float smallest = largest;
#pragma unroll
    for (int i = 1; i < kVector; ++i) {
      largest = MaxOrNan(largest, fabsf(values[i]));
      smallest = fminf(smallest, fabsf(values[i]));
    }
    amax_ = MaxOrNan(amax_, largest);
#pragma unroll
    for (int i = 0; i < kVector; ++i) values[i] *= scale_;
    // Both are rare, and these kernels have few instructions to spare.
    if (largest * scale_ > SaturationThreshold(kFormat) ||
        smallest * scale_ <= UnderflowThreshold(kFormat)) [[unlikely]] {
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const float magnitude = fabsf(values[i]);
        saturated_ += magnitude > SaturationThreshold(kFormat) ? 1.0F : 0.0F;
        underflowed_ +=
            (magnitude > 0 ? 1.0F : 0.0F) - (magnitude > UnderflowThreshold(kFormat) ? 1.0F : 0.0F);
      }
    }
  }

  __device__ static float MaxOrNan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }

  __device__ void RecordBlock() const {
    __shared__ uint3 warps[kThreads / kWarp];
    uint3 seen = SeenByWarp();
    if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = seen;
    __syncthreads();
    if (threadIdx.x >= kWarp) return;
    seen = Reduce(threadIdx.x < kThreads / kWarp ? warps[threadIdx.x] : uint3{});
    if (threadIdx.x == 0) AddToRecord(seen, blockIdx.x == 0 && blockIdx.y == 0);
  }

  // Magnitudes order as their bits do, with NaN above infinity.
  __device__ uint3 SeenByWarp() const {
    return Reduce(
        {__float_as_uint(amax_), __float2uint_rn(saturated_), __float2uint_rn(underflowed_)});
  }

  __device__ void AddToRecord(uint3 seen, bool is_first) const {
    Fp8Scale& record = *operand_.scale;
    atomicMax(reinterpret_cast<unsigned*>(IsFp8(kOutput) ? &record.amax : &record.measured),
              seen.x);
    if constexpr (IsFp8(kOutput)) {
      Add(record.saturated, seen.y);
      Add(record.underflowed, seen.z);
      if (is_first) Add(record.values, operand_.rows() * operand_.cols());
    }
  }

  __device__ static uint3 Reduce(uint3 seen) {
    return {__reduce_max_sync(kAllLanes, seen.x), __reduce_add_sync(kAllLanes, seen.y),
            __reduce_add_sync(kAllLanes, seen.z)};
  }
  __device__ static void Add(uint64_t& counter, uint64_t count) {
    if (count != 0) atomicAdd(reinterpret_cast<unsigned long long*>(&counter), count);
  }

  const Operand& operand_;
  float scale_ = 1;
  float amax_ = 0;
  // Counting takes fewer instructions in floats.
  float saturated_ = 0;
  float underflowed_ = 0;
};

}  // namespace octet::cuda
