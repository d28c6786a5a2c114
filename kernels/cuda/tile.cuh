#pragma once

#include "kernels/cuda/vector.cuh"

// A block covers 128 rows by 64 columns, so that it reads BF16 rows and writes transposed FP8 rows
// in whole 128-byte lines. A thread covers 4 rows by 8 columns: it transposes those bytes in its
// registers, and shared memory only has to move whole words.

namespace octet::cuda {

inline constexpr int kPatchRows = 4;
inline constexpr int kPatchesAcross = 8;
inline constexpr int kTileCols = kPatchesAcross * kVector;
static_assert(kTileRows == kThreads / kPatchesAcross * kPatchRows);

inline dim3 TilesOver(int64_t rows, int64_t cols) {
  return dim3(DivideUp(cols, kTileCols), DivideUp(rows, kTileRows));
}

// This thread's part of a matrix.
struct Patch {
  __device__ Patch(int64_t matrix_rows, int64_t matrix_cols)
      : rows(matrix_rows),
        cols(matrix_cols),
        row(blockIdx.y * kTileRows + threadIdx.x / kPatchesAcross * kPatchRows),
        col(blockIdx.x * kTileCols + threadIdx.x % kPatchesAcross * kVector) {}

  __device__ bool Inside(int i) const { return row + i < rows && col < cols; }

  int rows, cols, row, col;
};

// Lives in shared memory. All threads call Stage, pass a barrier, and call Flush.
class TransposedTile {
 public:
  __device__ void Stage(const uint2 (&codes)[kPatchRows]) {
    const int col = threadIdx.x % kPatchesAcross * kVector;
    StageSquare(col, codes[0].x, codes[1].x, codes[2].x, codes[3].x);
    StageSquare(col + 4, codes[0].y, codes[1].y, codes[2].y, codes[3].y);
  }

  // Column c of the patch's matrix becomes row `first_row` + c of `out`, if that is present.
  __device__ void Flush(const Patch& patch, const Tensor& out, int64_t first_row = 0) const {
    if (!out) return;
    constexpr int kChunks = kTileRows / sizeof(uint4);
    const int chunk = threadIdx.x % kChunks;
    const int row = blockIdx.y * kTileRows + chunk * sizeof(uint4);
#pragma unroll
    for (int pass = 0; pass < kTileCols * kChunks / kThreads; ++pass) {
      const int col = pass * (kThreads / kChunks) + threadIdx.x / kChunks;
      const int matrix_col = blockIdx.x * kTileCols + col;
      if (row < patch.rows && matrix_col < patch.cols) {
        *reinterpret_cast<uint4*>(At<uint8_t>(out, first_row + matrix_col, row)) =
            *reinterpret_cast<const uint4*>(&words_[col][Swizzle(col, chunk * 4)]);
      }
    }
  }

 private:
  // Spreads the eight patches of a warp's row over the banks, keeping 16-byte chunks whole.
  __device__ static int Swizzle(int col, int word) { return word ^ (col / kVector * 4); }

  __device__ void StageSquare(int col, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
    const int word = Swizzle(col, threadIdx.x / kPatchesAcross);
    const uint32_t ab_low = __byte_perm(a, b, 0x5140), ab_high = __byte_perm(a, b, 0x7362);
    const uint32_t cd_low = __byte_perm(c, d, 0x5140), cd_high = __byte_perm(c, d, 0x7362);
    words_[col][word] = __byte_perm(ab_low, cd_low, 0x5410);
    words_[col + 1][word] = __byte_perm(ab_low, cd_low, 0x7632);
    words_[col + 2][word] = __byte_perm(ab_high, cd_high, 0x5410);
    words_[col + 3][word] = __byte_perm(ab_high, cd_high, 0x7632);
  }

  alignas(16) uint32_t words_[kTileCols][kTileRows / 4];
};

// Writes the tile's column sums to its row of `partials`.
__device__ inline void StoreTileSums(const Patch& patch, Floats sums, float* partials) {
  __shared__ float warps[kThreads / kWarp][kTileCols];
#pragma unroll
  for (int j = 0; j < kVector; ++j) {
#pragma unroll
    for (int distance = kPatchesAcross; distance < kWarp; distance *= 2) {
      sums[j] += __shfl_xor_sync(kAllLanes, sums[j], distance);
    }
    if (const int lane = threadIdx.x % kWarp; lane < kPatchesAcross) {
      warps[threadIdx.x / kWarp][lane * kVector + j] = sums[j];
    }
  }
  __syncthreads();
  const int col = blockIdx.x * kTileCols + threadIdx.x;
  if (threadIdx.x >= kTileCols || col >= patch.cols) return;
  float sum = 0;
  for (const auto& warp : warps) sum += warp[threadIdx.x];
  partials[blockIdx.y * patch.cols + col] = sum;
}

}  // namespace octet::cuda
