#pragma once

#include "kernels/device/dtype.h"
#include "kernels/device/quantized.h"

namespace octet {

struct Fp8Recipe {
  // Weights and activations are always E4M3.
  DType gradient_format = DType::kE5M2;
  bool delayed = true;
  int amax_history = 16;
  int margin = 0;
  // The head's GEMMs run in FP8 too.
  bool head = false;
  // A GLU saves its input for backward in E4M3.
  bool glu_inputs = false;

  bool operator==(const Fp8Recipe&) const = default;
};

// How the frozen matrices under adapters are held. Without a format they are as the activations.
struct BaseFormat {
  CodeFormat codes = CodeFormat::kNone;
  // FP8 has a scale for so many values of a row. 0: one for a whole matrix.
  int64_t fp8_block = 0;

  bool operator==(const BaseFormat&) const = default;
};

// A job's number formats, with nothing left to `auto`. The storage formats apply to matrices: norm
// weights and biases are few, and stay FP32.
struct Precision {
  DType activations = DType::kF32;
  // Whether the layers' GEMMs run in FP8.
  bool fp8 = false;
  Fp8Recipe recipe;
  DType weights = DType::kF32;
  // E4M3 applies to the layers' matrices alone.
  DType gradients = DType::kF32;
  // The first moment's. The second has FP16 beside E4M3, and kFourth8 beside kSquare8.
  DType moments = DType::kF32;
  // Between ranks: FP32, BF16, or E4M3 for the layers' matrices and BF16 for the others.
  DType communication = DType::kF32;
  BaseFormat base;

  bool has_fp8_head() const { return fp8 && recipe.head; }
  bool operator==(const Precision&) const = default;
};

// Whether the layers' matrices are dequantised at each use.
constexpr bool Dequantizes(const Precision& precision) {
  if (precision.base.codes == CodeFormat::kNone) return false;
  return !precision.fp8 || precision.base != BaseFormat{CodeFormat::kFp8};
}

// How a frozen matrix is stored. No update has to survive rounding in it.
constexpr DType FrozenFormat(const Precision& precision) {
  return precision.activations == DType::kBF16 ? DType::kBF16 : precision.weights;
}

}  // namespace octet
