#pragma once

#include <vector>

#include "kernels/ops/gemm.h"

namespace octet::ops {

// The products of a wide activation with thin matrices. Their time goes to reading the activation,
// so one pass over it gives both:
//   projected[:, columns] = scale * wide * weight^T
//   sum                   = scale * thin[:, columns]^T * wide
// Either may be absent. All but `wide` and `sum` have the activations' format.
struct ThinGemms {
  // Not transposed. It may be FP8 up to kMostThinRank.
  Factor wide;
  float scale = 1;
  ColumnRange columns;
  Tensor weight;
  Tensor projected;
  Tensor thin;
  GradientSink sum;

  static const char* name() { return kAdapterLabel; }

  std::vector<Gemm> AsGemms() const {
    std::vector<Gemm> gemms;
    if (projected)
      gemms.push_back({wide, {weight}, {}, projected, GemmRole::kForward, scale, columns});
    if (sum.tensor) {
      gemms.push_back({{thin, true, nullptr, columns},
                       {wide.matrix, true, wide.scale, wide.columns},
                       sum.accumulate ? sum.tensor : Tensor{},
                       sum.tensor,
                       GemmRole::kWeightGradient,
                       scale});
    }
    return gemms;
  }
};

}  // namespace octet::ops
