#pragma once

#include "kernels/cuda/hopper/gemm_kernel.cuh"

namespace octet::cuda::hopper {

// The sums of a GEMM that is not grouped. Its low-rank term is a few more steps along the summed
// axis, in 16 bits, so it costs no pass over the result. The two halves of a tile start at `col`
// and at `second_col`.
class DenseProduct {
 public:
  DenseProduct(const ops::Gemm& gemm, int loaded_rows)
      : factors_(gemm, loaded_rows), low_rank_scale_(gemm.low_rank.scale) {
    for (const auto& [b, hidden, out] : gemm.low_rank.parts) {
      if (!b) continue;
      parts_[part_count_++] = {MapOf(gemm.low_rank.hidden, loaded_rows, hidden),
                               MapOf(b, kRowHalves), static_cast<int>(b.rows),
                               static_cast<int>(out.first),
                               static_cast<int>(out.first + out.count)};
    }
  }

  __device__ int Stages(int col, int second_col) const {
    int stages = factors_.stages;
    ForEachLowRankStage(col, second_col, [&](const Part&, int) { ++stages; });
    return stages;
  }

  template <typename F, typename S>
  __device__ void Load(Producer<S>& producer, int row, int col, int second_col) const {
    for (int k = 0; k < factors_.stages * F::kDepth; k += F::kDepth)
      producer.Acquire().template Load<F>(factors_.left, factors_.right, row, col, second_col, k);
    ForEachLowRankStage(col, second_col, [&](const Part& part, int k) {
      producer.Acquire().template Load<Factors<F::kHalf, false, true>>(
          part.hidden, part.b, row, col - part.first, second_col - part.first, k);
    });
  }

  // Without `kInPieces` the sum must be no longer than LongestFp8Sum.
  template <bool kInPieces, typename F, typename S>
  __device__ void Multiply(Consumer<F, S>& consumer, int col, int second_col) const {
    // The sums are kept in units of the low-rank term's scale.
    const float scale = factors_.scale() / low_rank_scale_;
    if constexpr (kInPieces) {
      consumer.MultiplyInPieces(factors_.stages, factors_.longest_sum);
    } else {
      consumer.Multiply(factors_.stages);
    }
    consumer.Scale(scale);
    ForEachLowRankStage(col, second_col, [&](const Part& part, int k) {
      consumer.MultiplyHalves(min(part.rank - k, kRowHalves));
    });
    consumer.Scale(low_rank_scale_);
  }

 private:
  struct Part {
    __device__ bool Overlaps(int col) const { return first < col + kHalfCols && col < end; }

    CUtensorMap hidden, b;
    int rank, first, end;
  };

  template <typename Visit>
  __device__ void ForEachLowRankStage(int col, int second_col, Visit visit) const {
#pragma unroll 1
    for (int i = 0; i < part_count_; ++i) {
      const Part& part = parts_[i];
      if (!part.Overlaps(col) && !part.Overlaps(second_col)) continue;
#pragma unroll 1
      for (int k = 0; k < part.rank; k += kRowHalves) visit(part, k);
    }
  }

  FactorMaps factors_;
  Part parts_[3] = {};
  int part_count_ = 0;
  float low_rank_scale_;
};

}  // namespace octet::cuda::hopper
