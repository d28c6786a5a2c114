#pragma once

#include <type_traits>

#include "kernels/cuda/hopper/wgmma.cuh"

// How Hopper's GEMMs divide their work. A cluster of two blocks stays on its multiprocessors and
// takes tiles of 256 columns in turn. In a block one thread, the producer, keeps a ring of stages
// filled, and two warpgroups, the consumers, multiply them. Each block loads half of the factor
// that both need.

namespace octet::cuda::hopper {

inline constexpr int kCols = 256;
inline constexpr int kCluster = 2;
inline constexpr int kHalfCols = kCols / kCluster;
inline constexpr int kConsumerWarps = 8;
inline constexpr int kStrips = kCols / kRowHalves;
inline constexpr int kVectors = Sums<kCols>::kVectors;

__device__ inline int BlockInCluster() { return blockIdx.x % kCluster; }

// Where a strip of a warpgroup's sums starts, but for the rows of the warps above in its block.
struct Corner {
  int row, col;
};

// How the consumers share the tiles, and what is in shared memory: the ring, then each warp's
// buffers for its rows of a strip of the result and of the epilogue's inputs, then the barriers.
template <bool kIsPingPong, int kOutStrips, int kInStrips = 0>
struct Schedule {
  // Each warpgroup has tiles of its own, and multiplies while the other is in its epilogue. The
  // blocks then share a tile's columns, and otherwise its rows. A block's part is square then,
  // which loads the fewest bytes for its sums.
  static constexpr bool kPingPong = kIsPingPong;
  static constexpr int kRows = 2 * kGroupRows;
  static constexpr int kBlockCols = kPingPong ? kHalfCols : kCols;
  static constexpr int kClusterRows = kPingPong ? kRows : kCluster * kRows;
  // Of either factor, in one load.
  static constexpr int kLoadedRows = kBlockCols / 2;
  static constexpr int kTileWarps = kPingPong ? kConsumerWarps / 2 : kConsumerWarps;
  static constexpr int kStages = kPingPong ? 5 : 4;
  static constexpr int kOutBuffers = kOutStrips;
  static constexpr int kInBytes = kInStrips * kWarpStripBytes;

  static constexpr int kLeftBytes = kRows * kRowBytes;
  static constexpr int kStageBytes = kLeftBytes + kBlockCols * kRowBytes;
  static constexpr int kOutOffset = kStages * kStageBytes;
  static constexpr int kInOffset = kOutOffset + kConsumerWarps * kOutBuffers * kWarpStripBytes;
  static constexpr int kBarriersOffset = kInOffset + kConsumerWarps * kInBytes;
  static constexpr int kInBarriersOffset = kBarriersOffset + 2 * kStages * sizeof(uint64_t);
  static constexpr int kBytes = kInBarriersOffset + kConsumerWarps * sizeof(uint64_t);

  static int TilesDown(int64_t rows) { return DivideUp(rows, kClusterRows); }
  // Of this block's part of a cluster's tile.
  __device__ static int FirstRow(int down) {
    return down * kClusterRows + (kPingPong ? 0 : BlockInCluster() * kRows);
  }
  // The two halves of the cluster's tile start at these columns. In ping-pong a block has one strip
  // of each, in the upper rows and then in the lower ones.
  __device__ static Corner CornerOf(int strip, int row, int col, int second_col) {
    if (!kPingPong) return {row, (strip < 2 ? col : second_col) + strip % 2 * kRowHalves};
    return {row + strip / 2 * kGroupRows,
            (strip % 2 == 0 ? col : second_col) + BlockInCluster() * kRowHalves};
  }
};

// Both warpgroups work on one tile, which loads the fewest bytes.
using Cooperative = Schedule</*kIsPingPong=*/false, 2>;

// The formats and layouts of a GEMM's factors. The right one is E4M3 if the left one is FP8.
template <DType kLeftType, bool kIsLeftTransposed = false, bool kIsRightTransposed = false>
struct Factors {
  static constexpr DType kLeft = kLeftType;
  static constexpr bool kLeftTransposed = kIsLeftTransposed;
  static constexpr bool kRightTransposed = kIsRightTransposed;
  // The terms of the sum in one stage.
  static constexpr int kDepth = IsFp8(kLeft) ? kRowBytes : kRowHalves;
  // The activations' format.
  static constexpr DType kHalf = kLeft == DType::kF16 ? DType::kF16 : DType::kBF16;
  using Half = std::conditional_t<kLeft == DType::kF16, Fp16, Bf16>;
};

}  // namespace octet::cuda::hopper
