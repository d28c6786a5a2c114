// Attention against its CPU twin.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/ops/attention_sinks.h"
#include "tests/kernels/cuda_ops.h"

namespace octet::testing {
namespace {

using enum DType;

constexpr int kLongest = 301;

// With some padding.
int64_t RowsFor(const std::vector<int32_t>& lengths) {
  return std::max<int64_t>(768, RoundUp(std::reduce(lengths.begin(), lengths.end()) + 1, 128));
}

void RunAttention(Side& side, const ops::AttentionSettings& settings,
                  const std::vector<int32_t>& lengths) {
  const int64_t rows = RowsFor(lengths);
  const AttentionShape& shape = settings.shape;
  const ops::Attention op = {
      settings, MakePacking(side, lengths, rows), NormalQkv(side, shape, rows),
      side.Blank(kBF16, rows, shape.query_width()), side.Blank(kF32, rows, shape.heads)};
  const ops::Qkv d_qkv = {side.Blank(kBF16, rows, shape.query_width()),
                          side.Blank(kBF16, rows, shape.kv_width()),
                          side.Blank(kBF16, rows, shape.kv_width())};
  side.backend.Run(op);
  side.backend.Run(
      ops::AttentionBackward{op, side.Normal(kBF16, rows, shape.query_width()), d_qkv});
  // A GPU rounds the weights and their gradients to BF16 before it sums them. At the start
  // of a sample single terms are up to some 20 times the root mean square: 20 x 2^-8.
  constexpr double kSlack = 0.08;
  const int64_t tokens = op.packing.tokens;
  side.Expect("out", op.out, kSlack);
  // A GPU has another order when all samples are of the longest length.
  if (std::ranges::min(lengths) < kLongest)
    side.Expect("log_sum_exp", op.log_sum_exp.FirstRows(tokens), 1e-4);
  ExpectQkv(side, d_qkv, tokens, kSlack);
}

ops::AttentionSettings Usual(const AttentionShape& shape, int window = 0) {
  return {shape, window, 1 / std::sqrt(static_cast<float>(shape.head_dim))};
}

// All layers run on one back end, which is prepared once.
void ExpectAttentionTwins(const std::vector<ops::AttentionSettings>& layers,
                          const std::vector<int32_t>& lengths, bool padded) {
  ExpectTwins(
      [&](Side& side) {
        OpLimits limits = {RowsFor(lengths) + 128, 40, kLongest};
        for (const ops::AttentionSettings& layer : layers) limits.AllowAttention(layer.shape);
        side.Prepare(limits);
        for (const ops::AttentionSettings& layer : layers) RunAttention(side, layer, lengths);
      },
      padded);
}

TEST_F(CudaOps, AttentionOverPackedSamples) {
  ExpectAttentionTwins({Usual({6, 2, 128})}, {201, 2, 129, 37, 64}, false);
}

// A block then takes several heads: all that share its keys, or with heads of 128 half of them.
TEST_F(CudaOps, AttentionOverMoreTilesThanRunAtOnce) {
  std::vector<int32_t> lengths(31);
  std::iota(lengths.begin(), lengths.end(), 85);
  ExpectAttentionTwins({Usual({32, 16, 64}), Usual({16, 4, 128})}, lengths, false);
}

TEST_F(CudaOps, AttentionWhoseHeadsShareNoKeys) {
  ExpectAttentionTwins({Usual({2, 2, 128}), Usual({3, 3, 64}), Usual({1, 1, 128}, 150)},
                       {300, 1, 83, 129}, false);
}

TEST_F(CudaOps, AttentionOverSamplesThatAllHaveTheLongestLength) {
  ops::AttentionSettings both_ways = Usual({3, 3, 64});
  both_ways.bidirectional = true;
  ExpectAttentionTwins(
      {Usual({6, 2, 128}), Usual({4, 2, 64}), Usual({4, 1, 256}, 60), Usual({2, 2, 96}), both_ways},
      {kLongest, kLongest}, false);
}

TEST_F(CudaOps, SinksScaleEachHeadDown) {
  ExpectTwins([](Side& side) {
    const ops::AddSinks forward = {side.Normal(kF32, 1, 5, 3), side.Normal(kBF16, 384, 5 * 48),
                                   side.Normal(kF32, 384, 5, 3), 371};
    const GradientSink d_sinks = VectorSink(side, 5, true);
    side.backend.Run(ops::SinksGradient{side.Normal(kF32, 1, 5), forward.out,
                                        side.Normal(kF32, 384, 5, 1, 3),
                                        side.Normal(kBF16, 384, 5 * 48), d_sinks, 371});
    side.Expect("d_sinks", d_sinks.tensor);
    side.backend.Run(forward);
    side.Expect("out", forward.out);
    side.Expect("log_sum_exp", forward.log_sum_exp);
  });
}

TEST_F(CudaOps, AttentionOverManySamplesWithSmallHeads) {
  ExpectAttentionTwins({Usual({2, 2, 16})}, std::vector<int32_t>(32, 16), false);
}

TEST_F(CudaOps, AttentionInBothDirections) {
  ops::AttentionSettings settings = Usual({3, 3, 64});
  settings.bidirectional = true;
  for (const bool padded : {false, true})
    ExpectAttentionTwins({settings}, {201, 2, 129, 37}, padded);
}

TEST_F(CudaOps, AttentionInAWindow) {
  ExpectAttentionTwins({Usual({3, 1, 64}, 50)}, {49, 201, 51, 130}, false);
}

TEST_F(CudaOps, AttentionOnThePathOfOlderCards) {
  ExpectAttentionTwins({Usual({4, 2, 96}, 70)}, {201, 2, 129, 37, 64}, true);
}

TEST_F(CudaOps, AttentionOnThePathOfOlderCardsInSlotsOfEachLength) {
  // The shortest slots take two calls.
  ExpectAttentionTwins({Usual({2, 1, 64})}, {5, 257, 128, 9, 2, 17, 140, 3, 30, 11}, true);
}

TEST_F(CudaOps, AttentionWithHeadsOf256) {
  ExpectAttentionTwins({Usual({4, 1, 256}), Usual({4, 1, 256}, 60)}, {201, 2, 129, 37}, false);
}

TEST_F(CudaOps, AttentionTakesEachLayersOwnWindowScaleAndHeads) {
  ExpectAttentionTwins(
      {Usual({4, 2, 64}, 50), Usual({4, 2, 64}), {{4, 2, 64}, 0, 0.05F}, Usual({2, 1, 32})},
      {201, 2, 129}, false);
}

}  // namespace
}  // namespace octet::testing
