#pragma once

#include "kernels/cuda/glu.cuh"
#include "kernels/cuda/hopper/consumer.cuh"

// How a GLU's input gets from the forward GEMM's epilogue to the backward one's: in 16 bits, or as
// GateUpCodes, whose blocks are strips here.

namespace octet::cuda::hopper {

static_assert(ops::GateUpCodes::kBlock == kRowHalves);

// For a warp's rows of a strip, in any format.
inline CUtensorMap StripMapOf(const Tensor& matrix) {
  return MapOf(matrix, kWarpRows, {}, kRowHalves * SizeOf(matrix.dtype));
}

// Of a vector's value: 0 in the thread's upper row, and 1 in its lower one.
__device__ constexpr int RowOfValue(int index) { return index / 2 % 2; }

// A thread's share of a forward tile: in each half of the rows, the gates and then their values.
using GatesAndValues = Floats[2][2][kStripVectors];

// The gates start at this row and column.
template <typename Consumer>
__device__ void StoreRounded(Consumer& consumer, const GatesAndValues& tile,
                             const ops::GateUpCodes& rounded, const CUtensorMap& codes, int row,
                             int col) {
  float inverses[2][2];
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    const auto& [gates, values] = tile[part];
    float amax[2] = {};
#pragma unroll
    for (int i = 0; i < kStripVectors; ++i) {
#pragma unroll
      for (int j = 0; j < kVector; ++j)
        amax[RowOfValue(j)] =
            fmaxf(amax[RowOfValue(j)], fmaxf(fabsf(gates[i][j]), fabsf(values[i][j])));
    }
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const float scale = ops::GateUpCodes::ScaleFor(WarpMax<4>(amax[lower]));
      inverses[part][lower] = InverseOfScale(scale);
      const int own_row = row + part * kGroupRows + consumer.first_row() + 8 * lower + Lane() / 4;
      if (Lane() % 4 == 0) ScaleOf(rounded, own_row, col) = scale;
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    consumer.StoreCodeStrips(codes, row, col + half * rounded.codes.cols / 2, [&](int part, int i) {
      return EncodeFp8<DType::kE4M3>(
          EachOf([&](int j) { return tile[part][half][i][j] * inverses[part][RowOfValue(j)]; }));
    });
  }
}

// A thread's share of one strip of gates, and of their values, at a time.
template <typename Half>
class HalfInputs {
 public:
  static constexpr int kBytes = kRowBytes;

  __device__ HalfInputs(const ops::GateUpCodes& /*absent*/, Corner /*own*/) {}

  __device__ void Take(uint32_t buffer, int /*strip*/) {
#pragma unroll
    for (int i = 0; i < 2 * kStripVectors; ++i)
      vectors_[i % 2][i / 2] = LoadVector<Half>(buffer + i % 2 * kWarpStripBytes, i / 2);
  }
  __device__ Floats Vector(int half, int index) const { return vectors_[half][index].Unpack(); }

 private:
  Packed<Half> vectors_[2][kStripVectors];
};

// The same from codes.
class RoundedInputs {
 public:
  // Of a strip's row.
  static constexpr int kBytes = kRowHalves;

  // The four lanes that share two rows load the scales of one strip each, which starts at `own`.
  __device__ RoundedInputs(const ops::GateUpCodes& rounded, Corner own) {
    if (2 * own.col >= rounded.codes.cols) return;
#pragma unroll
    for (int lower = 0; lower < 2; ++lower)
      loaded_scales_[lower] = ScaleOf(rounded, own.row + 8 * lower + Lane() / 4, own.col);
  }

  __device__ void Take(uint32_t buffer, int strip) {
#pragma unroll
    for (int lower = 0; lower < 2; ++lower)
      scales_[lower] = __shfl_sync(kAllLanes, loaded_scales_[lower], strip, kStrips);
#pragma unroll
    for (int i = 0; i < kStripVectors; ++i) {
      const uint32_t chunk = buffer + SwizzledOffset<kBytes>(Lane() / 4, i);
#pragma unroll
      for (int j = 0; j < 2 * kPairs; ++j)
        pairs_[j % 2][i][j / 2] = CodePair<kBytes>(chunk + j % 2 * kWarpStripBytes, j / 2);
    }
  }
  __device__ Floats Vector(int half, int index) const {
    return EachOf([&](int j) {
      const float2 pair =
          __half22float2(__nv_cvt_fp8x2_to_halfraw2(pairs_[half][index][j / 2], __NV_E4M3));
      return (j % 2 == 0 ? pair.x : pair.y) * scales_[RowOfValue(j)];
    });
  }

 private:
  static constexpr int kPairs = kVector / 2;

  float loaded_scales_[2] = {};
  float scales_[2];
  uint16_t pairs_[2][kStripVectors][kPairs];
};

}  // namespace octet::cuda::hopper
