#pragma once

#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/vector.cuh"

// Small matrix products, in which a warp has 16 rows of the result. Matrices are stored in the
// order in which the tensor cores take them, so a lane loads its share of 16 x 16 values at once.
//
// Of every 8 columns, a lane has two neighbours in its upper row, and the same two in the row that
// is 8 below.

namespace octet::cuda {

inline constexpr int kWarpRows = 16;

__device__ inline int Warp() { return threadIdx.x / kWarp; }
// Of this lane's upper (0) or lower (1) values, where each warp of the block has the next 16 rows.
__device__ inline int OwnRow(int half) { return Warp() * kWarpRows + half * 8 + Lane() / 4; }

// A value for each of this lane's two rows.
struct ByRow {
  __device__ float operator[](int half) const { return values[half]; }

  // Over the four lanes that share the rows.
  __device__ ByRow Summed() const {
    ByRow sums = *this;
    for (float& sum : sums.values) {
      sum += __shfl_xor_sync(kAllLanes, sum, 1);
      sum += __shfl_xor_sync(kAllLanes, sum, 2);
    }
    return sums;
  }

  float values[2];
};

// A warp's rows in BF16, as the left factor of a product.
template <int kCols>
struct Fragments {
  uint4 squares[kCols / 16];
};

template <int kRows, int kCols>
struct TransposedView;

// A BF16 matrix in global or shared memory.
template <int kRows, int kCols>
struct FragmentMatrix {
  __device__ uint4 Square(int row, int col) const { return squares[row][col][Lane()]; }
  __device__ TransposedView<kCols, kRows> T() const { return {*this}; }

  __device__ void StoreOwnRows(const Fragments<kCols>& rows) {
#pragma unroll
    for (int col = 0; col < kCols / 16; ++col) squares[Warp()][col][Lane()] = rows.squares[col];
  }

  uint4 squares[kRows / 16][kCols / 16][kWarp];
};

template <int kRows, int kCols>
struct TransposedView {
  __device__ uint4 Square(int row, int col) const {
    const uint4 stored = matrix.Square(col, row);
    return {Transposed(stored.x), Transposed(stored.z), Transposed(stored.y), Transposed(stored.w)};
  }

  const FragmentMatrix<kCols, kRows>& matrix;
};

template <template <int, int> typename Matrix, int kRows, int kCols>
__device__ Fragments<kCols> OwnRows(const Matrix<kRows, kCols>& matrix, int warp = Warp()) {
  Fragments<kCols> rows;
#pragma unroll
  for (int col = 0; col < kCols / 16; ++col) rows.squares[col] = matrix.Square(warp, col);
  return rows;
}

// A warp's rows in FP32.
template <int kCols>
struct Sums {
  __device__ static Sums From(const Fragments<kCols>& rows) {
    Sums sums;
#pragma unroll
    for (int i = 0; i < kCols / 16; ++i) {
      const uint4 square = rows.squares[i];
      const Floats each = Packed<Bf16>{square.x, square.y, square.z, square.w}.Unpack();
      sums.values[2 * i] = {each[0], each[1], each[2], each[3]};
      sums.values[2 * i + 1] = {each[4], each[5], each[6], each[7]};
    }
    return sums;
  }

  __device__ Fragments<kCols> Rounded() const {
    Fragments<kCols> rows;
#pragma unroll
    for (int i = 0; i < kCols / 16; ++i) {
      const float4 a = values[2 * i], b = values[2 * i + 1];
      const auto packed = Packed<Bf16>::From({a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w});
      rows.squares[i] = {packed.pairs[0], packed.pairs[1], packed.pairs[2], packed.pairs[3]};
    }
    return rows;
  }

  // Adds left * right^T.
  template <template <int, int> typename Matrix, int kDepth>
  __device__ Sums& AddProduct(const Fragments<kDepth>& left, const Matrix<kCols, kDepth>& right) {
#pragma unroll
    for (int depth = 0; depth < kDepth / 16; ++depth) {
#pragma unroll
      for (int i = 0; i < kCols / 16; ++i) {
        const uint4 square = right.Square(i, depth);
        Multiply<DType::kBF16>(values[2 * i], left.squares[depth], square.x, square.z);
        Multiply<DType::kBF16>(values[2 * i + 1], left.squares[depth], square.y, square.w);
      }
    }
    return *this;
  }

  // Replaces each value with visit(half, column, value, the same of `other`).
  template <typename Visit>
  __device__ Sums& Combine(const Sums& other, Visit visit) {
#pragma unroll
    for (int i = 0; i < kCols / 8; ++i) {
      const int col = 8 * i + Lane() % 4 * 2;
      const float4 a = values[i], b = other.values[i];
      values[i] = {visit(0, col, a.x, b.x), visit(0, col + 1, a.y, b.y), visit(1, col, a.z, b.z),
                   visit(1, col + 1, a.w, b.w)};
    }
    return *this;
  }

  // The same with visit(half, column, value).
  template <typename Visit>
  __device__ Sums& Map(Visit visit) {
    return Combine(*this, [&](int half, int col, float x, float) { return visit(half, col, x); });
  }

  __device__ Sums& ScaleRows(ByRow factors) {
    return Map([&](int half, int, float x) { return x * factors[half]; });
  }
  __device__ Sums& ScaleColumns(const float* factors) {
    return Map([&](int, int col, float x) { return x * factors[col]; });
  }

  __device__ ByRow RowDots(Sums other) const {
    ByRow dots = {};
    other.Combine(*this,
                  [&](int half, int, float a, float b) { return dots.values[half] += a * b; });
    return dots.Summed();
  }

  float4 values[kCols / 8] = {};
};

template <int kCols>
__device__ Sums<kCols> Widened(const Fragments<kCols>& rows) {
  return Sums<kCols>::From(rows);
}

// left * right^T
template <template <int, int> typename Matrix, int kCols, int kDepth>
__device__ Sums<kCols> Product(const Fragments<kDepth>& left, const Matrix<kCols, kDepth>& right) {
  return Sums<kCols>().AddProduct(left, right);
}

}  // namespace octet::cuda
