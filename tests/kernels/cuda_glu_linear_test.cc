// GEMMs that end with a GLU or its backward, against their CPU twins.

#include <cmath>

#include "kernels/device/random.h"
#include "kernels/ops/glu_linear.h"
#include "tests/kernels/cuda_ops.h"

namespace octet::testing {
namespace {

using enum DType;
using ops::Activation;

constexpr int64_t kHidden = 208;
constexpr int64_t kRank = 8;

struct Case {
  DType dtype;
  int64_t rows;
  int64_t width;
  Activation activation = Activation::kSilu;
  bool has_adapters = false;
  // Of FP8 results. These saturate some values, and 0 is current scaling.
  float scale = 300;
  // Backward reads the codes that forward wrote.
  bool rounds_input = false;
};

// Multiples of `step` from -2 to 2 times it. Every format holds them, and their sums are exact, so
// the GLU gets the same input on both sides.
Tensor Coarse(Side& side, DType dtype, int64_t rows, int64_t cols, float step) {
  std::vector<float> values(rows * cols);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = step * std::round(2 * RandomUniform(rows + 3 * cols, i));
  return side.From(dtype, rows, values);
}

Operand CoarseOperand(Side& side, DType dtype, int64_t rows, int64_t cols, float step) {
  const Operand out = side.BlankOperand(dtype, rows, cols, 4);
  side.backend.Run(ops::Cast{Coarse(side, kBF16, rows, cols, step), out});
  return out;
}

void RunForward(Side& side, const Case& test, const ops::GateUpCodes& rounded) {
  const DType half = HalfFor(test.dtype);
  const DType format = ForwardFor(test.dtype);
  ops::Linear linear = {CoarseOperand(side, format, test.rows, kHidden, 0.5),
                        CoarseOperand(side, format, 2 * test.width, kHidden, 0.125),
                        side.Blank(half, test.rows, 2 * test.width)};
  if (test.has_adapters) {
    const Tensor b = Coarse(side, half, 2 * kRank, test.width, 0.25);
    linear.low_rank = {Coarse(side, half, test.rows, 2 * kRank, 0.25),
                       {{{b.Rows(0, kRank), {0, kRank}, {0, test.width}},
                         {b.Rows(kRank, kRank), {kRank, kRank}, {test.width, test.width}}}},
                       2};
  }
  const Operand out = side.BlankOperand(format, test.rows, test.width, test.scale);
  side.backend.Run(ops::GluLinear{linear, out, test.activation, !rounded, rounded});
  rounded ? ExpectCodes(side, rounded) : side.Expect("gate_up", linear.out);
  side.Expect("out", out);
}

void RunBackward(Side& side, const Case& test, const ops::GateUpCodes& rounded) {
  const DType half = HalfFor(test.dtype);
  const DType format = ForwardFor(test.dtype);
  ops::LinearInputGradient linear = {CoarseOperand(side, test.dtype, test.rows, kHidden, 0.5),
                                     CoarseOperand(side, format, kHidden, test.width, 0.125),
                                     {side.Blank(half, test.rows, test.width)}};
  if (test.has_adapters) {
    linear.low_rank = {
        Coarse(side, half, test.rows, kRank, 0.25),
        {{{Coarse(side, half, kRank, test.width, 0.25), {0, kRank}, {0, test.width}}}}};
  }
  Operand d_gate_up = side.BlankOperand(test.dtype, test.rows, 2 * test.width, test.scale);
  Operand out = side.BlankOperand(format, test.rows, test.width, 20);
  if (IsFp8(format)) out.values = {};
  // A frozen weight has no gradient to read these.
  if (test.has_adapters) {
    d_gate_up.transposed = {};
    out = {};
  }
  const Tensor gate_up = rounded ? Tensor{} : side.Normal(half, test.rows, 2 * test.width);
  side.backend.Run(
      ops::GluLinearBackward{linear, gate_up, d_gate_up, out, test.activation, rounded});
  side.Expect("d_gate_up", d_gate_up);
  if (out) side.Expect("out again", out.values ? out.values : out.transposed);
}

void ExpectBothDirections(const Case& test, bool as_older_card = false) {
  SCOPED_TRACE(NameOf(test.dtype));
  ExpectTwins(
      [&](Side& side) {
        side.Prepare({.rows = test.rows, .samples = 1, .sample_length = 1});
        const auto rounded =
            test.rounds_input ? BlankCodes(side, test.rows, test.width) : ops::GateUpCodes{};
        RunForward(side, test, rounded);
        RunBackward(side, test, rounded);
      },
      as_older_card);
}

TEST_F(CudaOps, AGemmEndsWithAGluInEachFormat) {
  for (const DType dtype : {kBF16, kF16, kE4M3, kE5M2}) {
    ExpectBothDirections({dtype, 384, 384});
    ExpectBothDirections({dtype, 128, 256, Activation::kGeluTanh, /*has_adapters=*/true});
  }
}

TEST_F(CudaOps, AGemmEndsWithAGluThatSavesItsInputInFp8) {
  for (const DType dtype : {kE4M3, kE5M2}) {
    ExpectBothDirections({dtype, 384, 384, Activation::kSilu, false, 300, /*rounds_input=*/true});
    ExpectBothDirections(
        {dtype, 128, 256, Activation::kGeluTanh, true, 300, /*rounds_input=*/true});
  }
}

TEST_F(CudaOps, AGemmEndsWithAGluOverMoreTilesThanRunAtOnce) {
  for (const bool rounds : {false, true})
    ExpectBothDirections(
        {.dtype = kE5M2, .rows = 4352, .width = 1152, .scale = 0.03F, .rounds_input = rounds});
}

TEST_F(CudaOps, AGemmAndItsGluRunApartWhereNoKernelTakesBoth) {
  ExpectBothDirections({.dtype = kE5M2, .rows = 128, .width = 128, .scale = 0});
  ExpectBothDirections({kBF16, 144, 136});
  ExpectBothDirections({kBF16, 128, 128}, /*as_older_card=*/true);
}

}  // namespace
}  // namespace octet::testing
