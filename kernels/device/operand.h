#pragma once

#include <cstdint>

#include "kernels/device/tensor.h"

namespace octet {

constexpr float LargestFp8(DType dtype) { return dtype == DType::kE4M3 ? 448.0F : 57344.0F; }

// Scaled magnitudes above this count as saturated, and those up to the next as underflowed.
constexpr float SaturationThreshold(DType dtype) { return LargestFp8(dtype) * (1 + 0x1p-5F); }
constexpr float UnderflowThreshold(DType dtype) {
  return dtype == DType::kE4M3 ? 0x1p-10F : 0x1p-17F;
}

// One FP8 tensor's scale and what its casts saw, in the back end's memory.
struct alignas(16) Fp8Scale {
  // First, because cuBLASLt fails on scale pointers that are not 16-byte aligned.
  float inverse = 1;
  // An FP8 code holds its value times this.
  float scale = 1;
  // The largest magnitude cast since it was cleared, taken before saturation. NaN if one was.
  float amax = 0;
  // For current scaling: the largest magnitude of what is about to be cast. A cast clears it.
  float measured = 0;
  uint64_t values = 0;
  uint64_t saturated = 0;
  uint64_t underflowed = 0;

  // Maps `magnitude` to `target`. Zero or a magnitude that is not finite leaves the scale alone.
  OCTET_ANY_DEVICE void Fit(float magnitude, float target) {
    if (!(magnitude > 0 && magnitude <= 0x1.fffffep127F)) return;
    // Capped so that the product of two inverses is still a normal number.
    scale = target / magnitude < 0x1p60F ? target / magnitude : 0x1p60F;
    inverse = 1 / scale;
  }
};

// A matrix in the form that GEMMs take. FP8 GEMMs read both factors along the summed axis,
// so an FP8 operand has up to two layouts; an op writes those that are present.
struct Operand {
  Tensor values;
  Tensor transposed;
  Fp8Scale* scale = nullptr;
  // Current scaling: the op first fits the scale so that the largest magnitude becomes this.
  // Zero keeps the scale, which is delayed scaling and takes one pass.
  float fit_to = 0;

  constexpr explicit operator bool() const { return values || transposed; }
  constexpr DType dtype() const { return values ? values.dtype : transposed.dtype; }
  constexpr int64_t rows() const { return values ? values.rows : transposed.cols; }
  constexpr int64_t cols() const { return values ? values.cols : transposed.rows; }

  // The same memory as a matrix of another shape. Both layouts stay dense.
  Operand Shaped(int64_t new_rows, int64_t new_cols) const {
    return {values.Shaped(new_rows, new_cols), transposed.Shaped(new_cols, new_rows), scale,
            fit_to};
  }
  Operand FirstRows(int64_t count) const { return Shaped(count, cols()); }
};

}  // namespace octet
