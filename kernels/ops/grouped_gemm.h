#pragma once

#include <span>
#include <vector>

#include "kernels/ops/gemm.h"

namespace octet::ops {

// The GEMMs of all experts. `all` has their operands whole, and its role says how they are divided.
// Routed rows past the last expert's become zeros.
struct GroupedGemm {
  Gemm all;
  // As Permutation's.
  Tensor starts;

  static const char* name() { return "grouped GEMM"; }
  int experts() const { return static_cast<int>(starts.size()) - 1; }
};

// Keeps some of the terms that a GEMM sums.
inline void KeepTerms(Factor& factor, int64_t first, int64_t count) {
  if (factor.transposed) {
    factor.matrix = factor.matrix.Rows(first, count);
  } else {
    factor.columns = {first, count};
  }
}

// The GEMM of one expert, which has the routed rows from `first` on.
inline Gemm PartOf(Gemm gemm, int64_t expert, int64_t experts, int64_t first, int64_t count) {
  if (gemm.role == GemmRole::kWeightGradient) {
    KeepTerms(gemm.left, first, count);
    KeepTerms(gemm.right, first, count);
    const int64_t outputs = gemm.out.rows / experts;
    gemm.out = gemm.out.Rows(expert * outputs, outputs);
    if (gemm.addend) gemm.addend = gemm.out;
    return gemm;
  }
  gemm.left.matrix = gemm.left.matrix.Rows(first, count);
  gemm.out = gemm.out.Rows(first, count);
  if (gemm.role == GemmRole::kForward) {
    gemm.right.matrix = gemm.right.matrix.Rows(expert * gemm.out.cols, gemm.out.cols);
  } else {
    KeepTerms(gemm.right, expert * gemm.left.depth(), gemm.left.depth());
  }
  return gemm;
}

// Of the experts that have rows. What they do not write is left as it is.
inline std::vector<Gemm> GemmsOfExperts(const Gemm& all, std::span<const int32_t> starts) {
  std::vector<Gemm> gemms;
  const int64_t experts = std::ssize(starts) - 1;
  for (int64_t expert = 0; expert < experts; ++expert) {
    const int64_t count = starts[expert + 1] - starts[expert];
    if (count > 0) gemms.push_back(PartOf(all, expert, experts, starts[expert], count));
  }
  return gemms;
}

}  // namespace octet::ops
