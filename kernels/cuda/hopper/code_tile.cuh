#pragma once

#include "kernels/cuda/hopper/wgmma.cuh"

// Takes FP8 codes from the layout of the sums to the two layouts of an Operand.

namespace octet::cuda::hopper {

// Two of a vector's codes. `chunk` is the address of the 16 bytes in this thread's upper row,
// in a tile whose rows have so many bytes.
template <int kBytes>
__device__ uint16_t& CodePair(uint32_t chunk, int pair) {
  return InShared<uint16_t>(chunk + Lane() % 4 * 2 + pair % 2 * 8 * kBytes + pair / 2 * 8);
}

template <int kBytes = kRowBytes>
__device__ void StoreCodes(uint32_t chunk, uint2 codes) {
  CodePair<kBytes>(chunk, 0) = codes.x;
  CodePair<kBytes>(chunk, 1) = codes.x >> 16;
  CodePair<kBytes>(chunk, 2) = codes.y;
  CodePair<kBytes>(chunk, 3) = codes.y >> 16;
}

// A warpgroup's 64 rows of up to four strips, in its warps' buffers for the result.
class CodeTile {
 public:
  __device__ CodeTile(uint32_t shared, int warp) : shared_(shared), warp_(warp) {}

  // It must stand between Put and Get, in both orders.
  __device__ void Sync() const { SyncWarpgroup(warp_ / 4); }

  __device__ void Put(int strip, const uint2 (&codes)[kStripVectors]) const {
#pragma unroll
    for (int i = 0; i < kStripVectors; ++i)
      StoreCodes(Address(strip, warp_ % 4 * kWarpRows + Lane() / 4, i), codes[i]);
  }

  // A thread's part of a strip in both layouts.
  struct Share {
    uint4 rows[2];
    uint4 columns[2];
  };

  // A warp takes 16 rows, and 16 columns. For those, the rows of each matrix are chosen so that a
  // thread gets two columns of 16 rows that follow each other.
  __device__ Share Get(int strip) const {
    const int first = Lane() % 8 / 2 * 16 + Lane() / 8 * 2 + Lane() % 2;
    const uint4 upper = LoadMatricesTransposed(Address(strip, first, warp_ % 4));
    const uint4 lower = LoadMatricesTransposed(Address(strip, first + 8, warp_ % 4));
    const auto column = [&](int bytes) -> uint4 {
      return {__byte_perm(upper.x, upper.y, bytes), __byte_perm(upper.z, upper.w, bytes),
              __byte_perm(lower.x, lower.y, bytes), __byte_perm(lower.z, lower.w, bytes)};
    };
    return {{InShared<uint4>(Address(strip, OwnRow(), Lane() % 4)),
             InShared<uint4>(Address(strip, OwnRow() + 8, Lane() % 4))},
            {column(0x6420), column(0x7531)}};
  }

  // Writes the layouts that `out` has. The tile starts at `row`, and the strip at `col`.
  __device__ void Write(const Share& share, const Operand& out, int row, int col) const {
    const int along = Lane() % 4 * 16;
    const auto write = [](const Tensor& matrix, int own_row, int own_col, uint4 codes) {
      const int64_t offset = int64_t{own_row} * static_cast<int>(matrix.cols) + own_col;
      if (matrix) *reinterpret_cast<uint4*>(matrix.as<uint8_t>() + offset) = codes;
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      write(out.values, row + OwnRow() + 8 * i, col + along, share.rows[i]);
      write(out.transposed, col + warp_ % 4 * 16 + Lane() / 4 * 2 + i, row + along,
            share.columns[i]);
    }
  }

 private:
  __device__ int OwnRow() const { return warp_ % 4 * kWarpRows + Lane() / 4 % 2 * 4 + Lane() / 8; }

  // Two strips share a row. The swizzle keeps Put and both of Get's reads off each other's banks.
  __device__ uint32_t Address(int strip, int row, int chunk) const {
    return shared_ + (strip / 2 * kGroupRows + row) * kRowBytes +
           ((strip % 2 * kStripVectors + chunk) ^ row % 8 ^ row / 16 * 2) * 16;
  }

  uint32_t shared_;
  int warp_;
};

}  // namespace octet::cuda::hopper
