#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

#include "kernels/device/dtype.h"
#include "kernels/device/tensor.h"

namespace octet {

// A row of the joint projection holds the query heads, then the key heads, then the value heads.
struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;

  constexpr int64_t query_width() const { return int64_t{heads} * head_dim; }
  constexpr int64_t kv_width() const { return int64_t{kv_heads} * head_dim; }
  constexpr int64_t qkv_width() const { return query_width() + 2 * kv_width(); }

  auto operator<=>(const AttentionShape&) const = default;
};

// Up to this rank, an adapter's GEMMs have a kernel that reads FP8. Above it, their arithmetic
// takes longer than reading 16 bits.
inline constexpr int64_t kMostThinRank = 64;
// The columns that one block of that kernel takes.
inline constexpr int kThinGemmCols = 512;

// On a GPU, the widest head of the delta rule and of a gated norm, and the longest convolution.
inline constexpr int kLargestDeltaHead = 128;
inline constexpr int kMostTaps = 4;

// The largest arguments that ops will be given, from which a back end sizes its workspace.
struct OpLimits {
  int64_t rows = 0;
  int samples = 0;
  int sample_length = 0;
  // The widest norm weight and the widest bias whose gradient is summed over rows.
  int64_t norm_width = 0;
  int64_t bias_width = 0;
  AttentionShape attention;
  // Some attention has fewer key heads than query heads.
  bool shares_keys = false;
  // How many layers have a router, how many experts each chooses from, and its input's width.
  int routers = 0;
  int experts = 0;
  int64_t router_width = 0;
  DType activations = DType::kBF16;
  // The same arguments give the same bits, in this process and in the next.
  bool deterministic = false;
  // The largest width x rank of ops::ThinGemms.
  int64_t thin_gemm_area = 0;
  // The most value heads of ops::DeltaRule.
  int delta_heads = 0;

  void AllowNorm(int64_t width) { norm_width = std::max(norm_width, width); }
  void AllowBias(int64_t width) { bias_width = std::max(bias_width, width); }
  void AllowDeltaRule(int heads) { delta_heads = std::max(delta_heads, heads); }
  void AllowThinGemms(int64_t width, int64_t rank) {
    if (rank > kMostThinRank) return;
    thin_gemm_area = std::max(thin_gemm_area, RoundUp(width, kThinGemmCols) * rank);
  }
  void AllowAttention(const AttentionShape& shape) {
    shares_keys |= shape.kv_heads < shape.heads;
    attention = {std::max(attention.heads, shape.heads),
                 std::max(attention.kv_heads, shape.kv_heads),
                 std::max(attention.head_dim, shape.head_dim)};
  }
};

}  // namespace octet
