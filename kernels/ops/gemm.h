#pragma once

#include <array>
#include <vector>

#include "kernels/ops/op.h"

namespace octet::ops {

// Some of a matrix's columns, or by default all. On a GPU both bounds are at 16 bytes.
struct ColumnRange {
  int64_t first = 0;
  int64_t count = 0;

  int64_t CountIn(const Tensor& matrix) const { return count == 0 ? matrix.cols : count; }
};

// One side of a GEMM, as a matrix whose columns are summed over, or else its transpose.
struct Factor {
  Tensor matrix;
  bool transposed = false;  // never for FP8 on a GPU
  const Fp8Scale* scale = nullptr;
  // Only these take part.
  ColumnRange columns;

  int64_t depth() const { return transposed ? matrix.rows : columns.CountIn(matrix); }
};

// Which of a linear layer's GEMMs this is. A back end may choose its algorithm by it.
enum class GemmRole : uint8_t { kForward, kInputGradient, kWeightGradient };

// A matrix of low rank: each part is scale * hidden[:, part.hidden] * part.b, in the columns
// `part.out`. It is absent without `hidden`.
struct LowRank {
  struct Part {
    Tensor b;
    ColumnRange hidden;
    ColumnRange out;
  };

  Tensor hidden;
  // The last two may have no `b`.
  std::array<Part, 3> parts;
  float scale = 1;

  explicit operator bool() const { return static_cast<bool>(hidden); }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(hidden, parts[0].b, parts[1].b, parts[2].b);
  }
  int64_t width() const { return parts[0].out.count + parts[1].out.count + parts[2].out.count; }
  double flops() const { return 2.0 * hidden.rows * parts[0].hidden.count * width(); }
};

// out[i, j] = addend[i, j] + alpha * sum over k of left[i, k] * right[j, k] + low_rank[i, j]
struct Gemm {
  Factor left;
  Factor right;
  Tensor addend;  // may be absent, or `out` itself
  Tensor out;
  GemmRole role = GemmRole::kForward;
  float alpha = 1;
  // Of `out` and `addend`. The others stay as they are.
  ColumnRange columns;
  // Replaces the name that its format and role would give it.
  const char* label = nullptr;
  // Only in a GEMM that takes all columns, and whose left factor is not transposed.
  LowRank low_rank;

  int64_t width() const { return columns.CountIn(out); }
  const char* name() const {
    if (label != nullptr) return label;
    constexpr const char* kNames[][3] = {
        {"fp32 forward", "fp32 input gradient", "fp32 weight gradient"},
        {"bf16 forward", "bf16 input gradient", "bf16 weight gradient"},
        {"fp16 forward", "fp16 input gradient", "fp16 weight gradient"},
        {"fp8 forward", "fp8 input gradient", "fp8 weight gradient"}};
    const DType dtype = left.matrix.dtype;
    return kNames[IsFp8(dtype) ? 3 : static_cast<int>(dtype)][static_cast<int>(role)];
  }
};

inline constexpr const char* kAdapterLabel = "adapter";

// The GEMMs that add a matrix of low rank to `out`.
inline std::vector<Gemm> GemmsThatAdd(const LowRank& term, const Tensor& out) {
  std::vector<Gemm> gemms;
  for (const auto& [b, hidden_columns, out_columns] : term.parts) {
    if (!b) continue;
    gemms.push_back({{term.hidden, false, nullptr, hidden_columns},
                     {b, true},
                     out,
                     out,
                     GemmRole::kForward,
                     term.scale,
                     out_columns,
                     kAdapterLabel});
  }
  return gemms;
}

}  // namespace octet::ops
