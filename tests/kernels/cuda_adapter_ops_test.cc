// The ops of adapters and quantised bases, each against its CPU twin.

#include <array>

#include "kernels/ops/dequantize.h"
#include "kernels/ops/dropout.h"
#include "kernels/ops/lora.h"
#include "tests/kernels/cuda_ops.h"

namespace octet::testing {
namespace {

using enum DType;

// Three projections, of which the second has no adapter. Their edges are inside the kernels' tiles.
constexpr int64_t kOutputs = 1104;
ops::LowRank NormalTerm(Side& side, DType half, int64_t rows, int64_t rank) {
  return {side.Normal(half, rows, 2 * rank),
          {{{side.Normal(half, rank, 592), {0, rank}, {0, 592}},
            {side.Normal(half, rank, 464), {rank, rank}, {640, 464}}}},
          1.7F};
}

void RunThinGemms(Side& side, DType dtype, int64_t rows, int64_t rank) {
  const DType half = HalfFor(dtype);
  const Operand x = NormalOperand(side, dtype, rows, kOutputs);
  const ops::LoraDown down = {x, side.Normal(half, rank, kOutputs), side.Blank(half, rows, rank)};
  const ops::LoraUpBackward up = {
      x,
      NormalTerm(side, half, rows, rank),
      side.Blank(half, rows, 2 * rank),
      {{{side.Blank(kF32, rank, 592), false}, {side.Normal(kF32, rank, 464, 10, 200), true}}}};
  OpLimits limits = {.rows = rows, .samples = 1, .sample_length = 1};
  down.Limit(limits);
  up.Limit(limits);
  side.Prepare(limits);

  side.backend.Run(down);
  side.Expect("hidden", down.hidden);
  side.backend.Run(up);
  side.Expect("d_hidden", up.d_hidden);
  side.Expect("first d_b", up.d_b[0].tensor);
  side.Expect("second d_b", up.d_b[1].tensor);
  const Tensor d_a = side.Blank(dtype == kF16 ? kF32 : kBF16, rank, kOutputs);
  side.backend.Run(ops::LoraDownWeightGradient{side.Normal(half, rows, rank), x, {d_a}});
  side.Expect("d_a", d_a);
}

TEST_F(CudaOps, AnAdaptersThinProductsReadEachFormat) {
  for (const DType dtype : {kBF16, kF16, kE4M3, kE5M2}) {
    SCOPED_TRACE(NameOf(dtype));
    ExpectTwins([&](Side& side) {
      RunThinGemms(side, dtype, 144, 8);
      // Each block takes more steps than its ring has stages.
      RunThinGemms(side, dtype, 2064, 40);
    });
  }
}

TEST_F(CudaOps, AdapterGemmsOfAHighRank) {
  ExpectTwins([](Side& side) { RunThinGemms(side, kBF16, 144, kMostThinRank + 8); });
}

TEST_F(CudaOps, AdapterGemmsThatAddInPlaceTouchOnlyTheirColumns) {
  ExpectTwins([](Side& side) {
    side.Prepare({.rows = 144, .samples = 1, .sample_length = 1});
    // These sums are made not to cancel.
    const Tensor out = side.Normal(kBF16, 144, kOutputs, 10, 100);
    side.backend.Run(ops::LoraUp{NormalTerm(side, kBF16, 144, 8), out});
    side.Expect("out", out);
    const Tensor d_x = side.Normal(kBF16, 144, 208, 1, 10);
    side.backend.Run(ops::LoraDownInputGradient{
        side.Normal(kBF16, 144, 16), side.Normal(kBF16, 16, 208, 0.1), {d_x, true}});
    side.Expect("d_x", d_x);
  });
}

void RunLinearWithAdapters(Side& side, DType dtype, int64_t rows, int64_t rank, double slack) {
  constexpr int64_t kInputs = 208;
  const DType half = HalfFor(dtype);
  const DType forward = ForwardFor(dtype);
  side.Prepare({.rows = rows, .samples = 1, .sample_length = 1});
  const Operand x = NormalOperand(side, forward, rows, kInputs);
  const Operand weight = NormalOperand(side, forward, kOutputs, kInputs);
  const Operand d_out = NormalOperand(side, dtype, rows, kOutputs);
  for (const bool adds : {false, true}) {
    const Tensor out = side.Blank(half, rows, kOutputs);
    side.backend.Run(ops::Linear{x, weight, out,
                                 adds ? side.Normal(half, rows, kOutputs, 10) : Tensor{},
                                 NormalTerm(side, half, rows, rank)});
    side.Expect("out", out, slack);
    const ops::LoraDownInputGradient down = {side.Normal(half, rows, rank),
                                             side.Normal(half, rank, kInputs)};
    const Tensor d_x =
        adds ? side.Normal(half, rows, kInputs, 10) : side.Blank(half, rows, kInputs);
    side.backend.Run(ops::LinearInputGradient{d_out, weight, {d_x, adds}, down.term()});
    side.Expect("d_x", d_x, slack);
  }
}

TEST_F(CudaOps, AGemmAddsItsAdaptersInEachFormat) {
  for (const DType dtype : {kBF16, kF16, kE4M3, kE5M2}) {
    SCOPED_TRACE(NameOf(dtype));
    ExpectTwins([&](Side& side) {
      RunLinearWithAdapters(side, dtype, 144, 8, SlackOf(dtype));
      RunLinearWithAdapters(side, dtype, 272, 88, SlackOf(dtype));
    });
  }
}

TEST_F(CudaOps, AGemmAddsItsAdaptersOverMoreTilesThanRunAtOnce) {
  ExpectTwins([](Side& side) { RunLinearWithAdapters(side, kE5M2, 7056, 16, SlackOf(kE5M2)); });
}

TEST_F(CudaOps, AGemmAddsItsAdaptersOnThePathOfOlderCards) {
  // There the sum is rounded twice, the first time at up to 5 times the root mean square.
  ExpectTwins([](Side& side) { RunLinearWithAdapters(side, kBF16, 144, 8, 5 * 0x1p-8); },
              /*as_older_card=*/true);
}

TEST_F(CudaOps, AGemmWithAdaptersTakesALongFp8SumInPieces) {
  ExpectTwins([](Side& side) {
    constexpr int64_t kDepth = 2 * 8192 + 400;
    side.Prepare({.rows = 32, .samples = 1, .sample_length = 1});
    const ops::LoraDownInputGradient down = {side.Normal(kBF16, 32, 8),
                                             side.Normal(kBF16, 8, 48, 30)};
    const Tensor d_x = side.Blank(kBF16, 32, 48);
    side.backend.Run(ops::LinearInputGradient{NormalOperand(side, kE5M2, 32, kDepth),
                                              NormalOperand(side, kE4M3, kDepth, 48),
                                              {d_x},
                                              down.term()});
    // Each of a piece's 256 steps may lose the 14th bit of a sum that is typically below this one.
    side.Expect("d_x", d_x, 256 * 0x1p-14);
  });
}

TEST_F(CudaOps, Dropout) {
  const std::array<ops::RowNoise, 2> noise = {{{1}, {~uint64_t{0}}}};
  const auto mask = [&](Side& side) {
    return ops::DropoutMask{{.data = side.Copy(noise), .rows = 2}, 0.3F, 9, 16};
  };
  ExpectTwins([&](Side& side) {
    ops::Dropout op = {mask(side), side.Normal(kBF16, 5, 328), side.Blank(kBF16, 5, 328)};
    side.backend.Run(op);
    side.Expect("alone", op.out);
    op.input_bias = side.Normal(kF32, 1, 328);
    op.addend = side.Normal(kBF16, 5, 328);
    op.tokens = 3;
    side.backend.Run(op);
    side.Expect("with a bias and an addend", op.out);
  });
  ExpectTwinsForEachOutput([&](Side& side, auto make) {
    side.Prepare({.rows = 144, .samples = 1, .sample_length = 1, .bias_width = 336});
    const ops::DropoutBackward op = {mask(side), side.Normal(kBF16, 144, 336), make(144, 336),
                                     VectorSink(side, 336, true)};
    side.backend.Run(op);
    side.Expect("d_x", op.d_x);
    side.Expect("d_bias", op.d_bias.tensor);
  });
}

TEST_F(CudaOps, DequantizeToEachFormatAndLayout) {
  using enum CodeFormat;
  for (const auto& layout : {std::pair(kNf4, 64), std::pair(kInt8, 208), std::pair(kFp8, 16),
                             std::pair(kFp8, 144 * 208)}) {
    SCOPED_TRACE(NameOf(layout.first));
    QuantizedMatrix host = {layout.first, 144, 208, layout.second};
    std::vector<uint8_t> bytes(host.bytes());
    host.data = bytes.data();
    // Without E4M3's two NaNs.
    for (int64_t i = 0; i < host.code_bytes(); ++i)
      bytes[i] = RandomBits(1, i) % 127 + RandomBits(2, i) % 2 * 128;
    for (int64_t i = 0; i < host.size() / host.block; ++i)
      host.scales()[i] = 0.3F + 0.01F * (i % 50);

    ExpectTwins([&](Side& side) {
      QuantizedMatrix source = host;
      source.data = side.Blank(kE4M3, 1, host.bytes()).data;
      side.backend.Upload(bytes.data(), host.bytes(), source.data);
      for (const DType dtype : {kBF16, kF16, kE4M3}) {
        const Operand out = side.BlankOperand(dtype, 144, 208, 0);
        side.backend.Run(ops::Dequantize{source, out});
        side.Expect("out", out);
      }
    });
  }
}

}  // namespace
}  // namespace octet::testing
