// The CUDA ops of models with linear attention, each against its CPU twin.

#include "kernels/ops/causal_conv.h"
#include "kernels/ops/delta_rule.h"
#include "kernels/ops/gates.h"
#include "kernels/ops/token_gate.h"
#include "tests/kernels/cuda_ops.h"

namespace octet::testing {
namespace {

using enum DType;

// Samples begin and end on the edges of chunks and inside them, and one spans several chunks. The
// last chunk is cut short, and it and a part of the one before are padding.
const std::vector<int32_t> kLengths = {64, 1, 2, 200, 30, 23, 70};
constexpr int64_t kRows = 464;

// The CPU goes a token at a time in FP32. The chunked kernels round the factors of each of their
// products to BF16, which is 0.4% at most, and a result passes through about eight such roundings.
// The largest values of a tensor are some times its root mean square.
constexpr double kChunkedSlack = 0.1;

// `a_log` decides whether the state outlasts a chunk.
void RunDeltaRule(Side& side, const ops::DeltaShape& shape, DType dtype, float a_log,
                  const std::vector<int32_t>& lengths, bool accumulate) {
  const int heads = shape.value_heads;
  side.Prepare({.rows = kRows, .samples = 8, .sample_length = 1, .delta_heads = heads});
  const ops::DeltaRuleInputs in = {shape,
                                   MakePacking(side, lengths, kRows),
                                   side.Normal(dtype, kRows, shape.qkv_width(), 1, 0.3F),
                                   side.Normal(dtype, kRows, 2 * int64_t{heads}),
                                   side.Normal(kF32, 1, heads, 0.3F, a_log),
                                   side.Normal(kF32, 1, heads, 0.3F)};
  const ops::DeltaRule forward = {in, side.Blank(dtype, kRows, shape.value_width())};
  side.backend.Run(forward);
  side.Expect("out", forward.out, kChunkedSlack);

  const ops::DeltaRuleBackward backward = {in,
                                           side.Normal(dtype, kRows, shape.value_width()),
                                           side.Blank(dtype, kRows, shape.qkv_width()),
                                           side.Blank(dtype, kRows, 2 * int64_t{heads}),
                                           VectorSink(side, heads, accumulate),
                                           VectorSink(side, heads, accumulate)};
  side.backend.Run(backward);
  side.Expect("d_qkv", backward.d_qkv, kChunkedSlack);
  side.Expect("d_gates", backward.d_gates, kChunkedSlack);
  side.Expect("d_a_log", backward.d_a_log.tensor, kChunkedSlack);
  side.Expect("d_dt_bias", backward.d_dt_bias.tensor, kChunkedSlack);
}

TEST_F(CudaOps, DeltaRule) {
  for (const float a_log : {-5.0F, 0.0F, 2.5F}) {
    SCOPED_TRACE(a_log);
    ExpectTwins([&](Side& side) {
      RunDeltaRule(side, {2, 4, 128, 128}, kBF16, a_log, kLengths, a_log == 0);
    });
  }
}

TEST_F(CudaOps, DeltaRuleOnSmallHeadsInFp16AndOnOneSample) {
  ExpectTwins([](Side& side) {
    RunDeltaRule(side, {1, 3, 40, 72}, kF16, -4, kLengths, false);
    RunDeltaRule(side, {2, 2, 64, 8}, kBF16, -4, {kRows}, false);
  });
}

TEST_F(CudaOps, CausalConv) {
  ExpectTwins([](Side& side) {
    constexpr int64_t kCols = 264;
    side.Prepare(
        {.rows = kRows, .samples = 8, .sample_length = 1, .bias_width = kCols * kMostTaps});
    for (const auto& [dtype, taps] : {std::pair(kBF16, kMostTaps), std::pair(kF16, 2)}) {
      const ops::CausalConv forward = {
          MakePacking(side, kLengths, kRows), side.Normal(dtype, kRows, kCols),
          side.Normal(kF32, kCols, taps), side.Blank(dtype, kRows, kCols)};
      side.backend.Run(forward);
      side.Expect("out", forward.out);
      const ops::CausalConvBackward backward = {forward.packing,
                                                forward.x,
                                                forward.filters,
                                                side.Normal(dtype, kRows, kCols),
                                                side.Blank(dtype, kRows, kCols),
                                                {side.Normal(kF32, kCols, taps), taps == 2}};
      side.backend.Run(backward);
      side.Expect("d_x", backward.d_x);
      side.Expect("d_filters", backward.d_filters.tensor);
    }
  });
}

TEST_F(CudaOps, Gates) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    const Tensor x = side.Normal(kBF16, 144, 400);
    const Tensor gates = side.Normal(kBF16, 144, 400, 2);
    const ops::SigmoidGate sigmoid = {x, gates, make(144, 400)};
    side.backend.Run(sigmoid);
    side.Expect("sigmoid", sigmoid.out);
    const ops::GatedNorm norm = {x, side.Normal(kF32, 1, 80, 0.3F, 1), 1e-5F, gates,
                                 make(144, 400)};
    side.backend.Run(norm);
    side.Expect("norm", norm.out);
  });
}

TEST_F(CudaOps, GatesBackward) {
  ExpectTwins([](Side& side) {
    side.Prepare({.rows = 37, .samples = 1, .sample_length = 1, .norm_width = 128});
    // The second has more heads than its blocks take at once.
    for (const auto& [rows, width] : {std::pair(37, 128), std::pair(401, 8)}) {
      const auto normal = [rows = rows, &side] { return side.Normal(kBF16, rows, 384); };
      const auto blank = [rows = rows, &side] { return side.Blank(kBF16, rows, 384); };
      const ops::SigmoidGateBackward sigmoid = {normal(), normal(), normal(), blank(), blank()};
      side.backend.Run(sigmoid);
      side.Expect("sigmoid's d_x", sigmoid.d_x);
      side.Expect("sigmoid's d_gates", sigmoid.d_gates);
      const ops::GatedNormBackward norm = {
          normal(), side.Normal(kF32, 1, width, 0.3F, 1), 1e-5F, normal(), normal(), blank(),
          blank(),  VectorSink(side, width, width == 8)};
      side.backend.Run(norm);
      side.Expect("norm's d_x", norm.d_x);
      side.Expect("norm's d_gates", norm.d_gates);
      side.Expect("d_weight", norm.d_weight.tensor, 1e-4);
    }
  });
}

TEST_F(CudaOps, SplitAndJoinGates) {
  ExpectTwins([](Side& side) {
    const ops::SplitGates split = {side.Normal(kBF16, 37, 192), 24, side.Blank(kBF16, 37, 120),
                                   side.Blank(kBF16, 37, 72)};
    side.backend.Run(split);
    side.Expect("qkv", split.qkv, 0);
    side.Expect("gates", split.gates, 0);
    const ops::JoinGates join = {split.qkv, split.gates, 24, side.Blank(kBF16, 37, 192)};
    side.backend.Run(join);
    side.Expect("joint", join.joint, 0);
  });
}

TEST_F(CudaOps, TokenGate) {
  ExpectTwins([](Side& side) {
    side.Prepare({.rows = 1100, .samples = 1, .sample_length = 1, .norm_width = 328});
    for (const auto& [rows, cols] : {std::pair(5, 328), std::pair(1100, 8)}) {
      const ops::TokenGate forward = {side.Normal(kBF16, rows, cols),
                                      side.Normal(kBF16, rows, cols),
                                      side.Normal(kF32, 1, cols, 0.1F),
                                      side.Blank(kF32, rows, 1),
                                      side.Blank(kBF16, rows, cols),
                                      rows == 5 ? side.Normal(kBF16, rows, 8) : Tensor{},
                                      0.5F};
      side.backend.Run(forward);
      side.Expect("out", forward.out);
      const ops::TokenGateBackward backward = {forward.x,
                                               forward.input,
                                               forward.weight,
                                               forward.gates,
                                               side.Normal(kBF16, rows, cols),
                                               side.Blank(kBF16, rows, cols),
                                               {side.Normal(kBF16, rows, cols), rows == 5},
                                               VectorSink(side, cols, rows != 5),
                                               rows == 5 ? side.Blank(kBF16, rows, 8) : Tensor{},
                                               0.5F};
      side.backend.Run(backward);
      side.Expect("d_x", backward.d_x);
      side.Expect("d_input", backward.d_input.tensor);
      side.Expect("d_weight", backward.d_weight.tensor);
      if (backward.d_term) side.Expect("d_term", backward.d_term);
    }
  });
}

}  // namespace
}  // namespace octet::testing
