#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/device/op_limits.h"
#include "kernels/device/tensor.h"

// The size of the CUDA back end's workspace. It includes nothing of CUDA, so that a job can be
// planned for a card that is not there.
namespace octet::cuda {

// What cuBLASLt's documentation asks for on Hopper.
inline constexpr int64_t kGemmWorkspaceBytes = 32 << 20;
// The most blocks that write a row of partial sums each.
inline constexpr int kMostPartials = 1024;
// The rows that one block of a tiled kernel covers.
inline constexpr int kTileRows = 128;
// Where samples are copied to slots for attention, each slot has a multiple of this many rows.
inline constexpr int kShortestSlot = 128;

// A block of ops::ThinGemms takes so many ranks. Rows are split until there are so many blocks.
inline constexpr int kThinGemmRanks = 16;
inline constexpr int kMostThinGemmBlocks = 264;

// Each block of columns has its own term of `projected`, and each block of rows its own of `sum`.
constexpr int64_t ThinGemmPartials(const OpLimits& limits) {
  if (limits.thin_gemm_area == 0) return 0;
  return limits.rows * limits.thin_gemm_area / kThinGemmCols +
         std::max<int64_t>(limits.thin_gemm_area,
                           kMostThinGemmBlocks * kThinGemmCols * kThinGemmRanks);
}

// A router's FP32 values are split into so many of 16 bits.
inline constexpr int kRouterTerms = 3;
// Sorting counts each expert in so many runs of the choices.
inline constexpr int kSortRuns = 32;

// The terms of a router's weight and of its logits, or the counts of the sort.
constexpr int64_t RouterPartials(const OpLimits& limits) {
  return RoundUp(limits.experts, 8) *
         std::max<int64_t>(kRouterTerms * (limits.router_width + limits.rows), kSortRuns);
}

// The delta rule keeps so many bytes for each head in each chunk of so many rows.
inline constexpr int kDeltaChunkRows = 64;
inline constexpr int64_t kDeltaChunkBytes = 178 << 10;

// Norms write up to two sets of partial sums, and tiled kernels a row for each row of tiles.
constexpr int64_t ScratchBytes(const OpLimits& limits) {
  const int64_t floats = std::max({2 * std::max<int64_t>(limits.norm_width, 1) * kMostPartials,
                                   DivideUp(limits.rows, kTileRows) * limits.bias_width,
                                   ThinGemmPartials(limits), RouterPartials(limits)});
  const int64_t chunks = DivideUp(limits.rows, kDeltaChunkRows) * limits.delta_heads;
  return std::max(RoundUp(4 * floats, 256), chunks * kDeltaChunkBytes);
}

// cuDNN's frontend has no packed backward for the desktop cards after Hopper either.
constexpr bool CanPackAttention(int compute_capability) {
  return compute_capability / 10 == 9 || compute_capability / 10 == 10;
}

struct AttentionWorkspace {
  constexpr AttentionWorkspace() = default;
  // A deterministic backward keeps the scores of as many full-length samples as a call could have,
  // so it takes the few slots and not the many packed samples.
  constexpr AttentionWorkspace(const OpLimits& limits, bool can_pack)
      : packed(can_pack && !limits.deterministic),
        length(RoundUp(limits.sample_length, kShortestSlot)),
        rows(packed ? limits.rows
                    : std::clamp<int64_t>(limits.rows / length, 1, limits.samples) * length) {
    const AttentionShape& shape = limits.attention;
    index_bytes = RoundUp((limits.samples + 1) * 8, 256);
    if (!packed) {
      query_bytes = rows * shape.query_width() * 2;
      kv_bytes = rows * shape.kv_width() * 2;
      statistics_bytes = rows * shape.heads * 4;
    }
    // Backward takes FP32 buffers for dQ and for a sum in each head. Where query heads share keys,
    // it takes them for each one's dK and dV too.
    const int buffers = limits.shares_keys ? 3 : 1;
    cudnn_bytes =
        RoundUp(rows * (buffers * shape.query_width() + shape.heads) * 4 + (16 << 20), 256);
    if (limits.deterministic) cudnn_bytes += rows * shape.heads * length * 2;
  }

  constexpr int64_t bytes() const {
    return 4 * (index_bytes + query_bytes + kv_bytes) + statistics_bytes + cudnn_bytes;
  }

  // cuDNN reads the samples where they are. Otherwise each is copied to a slot.
  bool packed = false;
  // The longest sample or slot, and the most rows that one call of cuDNN takes.
  int length = 0;
  int64_t rows = 0;
  // There are four arrays of each of the first three sizes. All are multiples of 256.
  int64_t index_bytes = 0;
  int64_t query_bytes = 0;
  int64_t kv_bytes = 0;
  int64_t statistics_bytes = 0;
  int64_t cudnn_bytes = 0;
};

constexpr int64_t WorkspaceBytes(const OpLimits& limits, bool can_pack) {
  return kGemmWorkspaceBytes + ScratchBytes(limits) + AttentionWorkspace(limits, can_pack).bytes();
}

}  // namespace octet::cuda
