// The ops of experts against their CPU twins.

#include <array>

#include "kernels/device/random.h"
#include "kernels/ops/clamped_glu.h"
#include "kernels/ops/expert_bias.h"
#include "kernels/ops/grouped_linear.h"
#include "kernels/ops/permute.h"
#include "kernels/ops/router.h"
#include "tests/kernels/cuda_ops.h"

namespace octet::testing {
namespace {

using enum DType;

constexpr int64_t kRows = 384;
constexpr int64_t kTokens = 371;
constexpr int64_t kWidth = 208;

void PrepareFor(Side& side, const ops::ExpertShape& experts) {
  side.Prepare({.rows = kRows,
                .samples = 4,
                .sample_length = 1,
                .experts = experts.count,
                .router_width = kWidth});
}

void RunRouter(Side& side, const ops::RouterSettings& settings, DType half) {
  const auto [experts, per_token] = settings.experts;
  PrepareFor(side, settings.experts);
  const ops::Packing packing = MakePacking(side, {200, 3, 100, kTokens - 303}, kRows);
  const ops::Route route = {side.Normal(half, kRows, kWidth),
                            side.Normal(kF32, experts, kWidth, 0.1),
                            side.Blank(kF32, kRows, experts),
                            side.Blank(kI32, kRows, per_token),
                            side.Blank(kF32, kRows, per_token),
                            settings,
                            kTokens,
                            settings.normalize ? side.Normal(kF32, 1, experts) : Tensor{}};
  side.backend.Run(route);
  side.Expect("probabilities", route.probabilities.FirstRows(kTokens), 1e-4);
  side.ExpectIndices("choices", route.choices);
  side.Expect("weights", route.weights);

  using Loads = std::array<double, 2 * 70>;
  Loads* loads = side.Copy(Loads{});
  const ops::RoutingSums sums = {side.Indices({199, 2, 0, 30}),
                                 side.Blank(kF32, 4, experts),
                                 side.Blank(kF32, 4, experts),
                                 {},
                                 loads->data(),
                                 side.Copy(0.5)};
  for (const int router : {0, 1})
    side.backend.Run(ops::CountRouting{route.probabilities, route.choices, router, packing, sums});
  side.backend.Run(ops::BalanceLoss{settings.experts, sums});
  side.Expect("choices of samples", sums.choices, 0);
  side.Expect("probabilities of samples", sums.probabilities);
  side.ExpectNumber("balancing loss", side.Fetch(sums.balance_loss));
  for (const double load : side.Fetch(loads)) side.ExpectNumber("load", load, 0);

  for (const bool adds : {false, true}) {
    const auto sink = [&](DType dtype, int64_t rows) -> GradientSink {
      // cuBLASLt rounds a product before it adds it, so these sums are made not to cancel.
      return {adds ? side.Normal(dtype, rows, kWidth, 0.1, 1) : side.Blank(dtype, rows, kWidth),
              adds};
    };
    const ops::RouteBackward backward = {side.Normal(kF32, kRows, per_token),
                                         route.x,
                                         route.router,
                                         route.probabilities,
                                         route.choices,
                                         sink(half, kRows),
                                         sink(kF32, experts),
                                         settings,
                                         packing,
                                         sums,
                                         {nullptr, 2},
                                         VectorSink(side, experts, adds)};
    side.backend.Run(backward);
    // Two terms have 16 bits, and a value may be 8 times the root mean square.
    side.Expect("d_x", backward.d_x.tensor, 8 * 0x1p-16);
    side.Expect("d_router", backward.d_router.tensor, 8 * 0x1p-16);
    side.Expect("d_bias", backward.d_bias.tensor, 8 * 0x1p-16);
  }
}

TEST_F(CudaOps, Router) {
  ExpectTwins([](Side& side) { RunRouter(side, {{70, 8}, true, 0.3F}, kBF16); });
  ExpectTwins([](Side& side) { RunRouter(side, {{5, 2}, false, 0.3F}, kBF16); });
  ExpectTwins([](Side& side) { RunRouter(side, {{8, 2}, true, 0}, kF16); });
}

// Every token chooses expert 0, and none expert 2.
ops::Permutation Sort(Side& side, const ops::ExpertShape& experts) {
  std::vector<int32_t> choices(kRows * experts.per_token, -1);
  for (int64_t token = 0; token < kTokens; ++token) {
    choices[3 * token] = 3 + static_cast<int32_t>(RandomBits(1, token) % (experts.count - 4));
    choices[3 * token + 1] = 0;
    choices[3 * token + 2] = token % 3 == 0 ? 1 : experts.count - 1;
  }
  const ops::Permutation permutation = {side.Blank(kI32, kRows, experts.per_token),
                                        side.Blank(kI32, experts.RoutedRows(kRows), 1),
                                        side.Blank(kI32, 1, experts.count + 1)};
  side.backend.Run(ops::SortByExpert{side.Indices(choices).Shaped(kRows, 3), permutation});
  return permutation;
}

TEST_F(CudaOps, SortingByExpert) {
  ExpectTwins([](Side& side) {
    constexpr ops::ExpertShape kExperts = {70, 3};
    PrepareFor(side, kExperts);
    const auto [rows, sources, starts] = Sort(side, kExperts);
    side.ExpectIndices("rows", rows);
    side.ExpectIndices("sources", sources);
    side.ExpectIndices("starts", starts);
  });
}

TEST_F(CudaOps, PermutingToTheExpertsAndBack) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    constexpr ops::ExpertShape kExperts = {6, 3};
    PrepareFor(side, kExperts);
    const auto [rows, sources, starts] = Sort(side, kExperts);
    const Tensor x = side.Normal(kBF16, kRows, kWidth);
    const Operand permuted = make(sources.rows, kWidth);
    side.backend.Run(ops::Permute{x, sources, 3, permuted});
    side.Expect("permuted", permuted);

    const Tensor routed = side.Normal(kBF16, sources.rows, kWidth);
    const Tensor weights = side.Normal(kF32, kRows, 3);
    const Tensor out = side.Blank(kBF16, kRows, kWidth);
    side.backend.Run(ops::Unpermute{routed, rows, weights, out, sources, x});
    side.Expect("weighted sums", out);
    side.backend.Run(ops::Unpermute{routed, rows, {}, out});
    side.Expect("sums", out);
    const ops::UnpermuteBackward backward = {
        x, weights, sources, make(sources.rows, kWidth), routed, rows, side.Blank(kF32, kRows, 3)};
    side.backend.Run(backward);
    side.Expect("d_routed", backward.d_routed);
    side.Expect("d_weights", backward.d_weights);
  });
}

TEST_F(CudaOps, TheBiasesOfExperts) {
  ExpectTwins([](Side& side) {
    constexpr ops::ExpertShape kExperts = {6, 3};
    PrepareFor(side, kExperts);
    const auto [rows, sources, starts] = Sort(side, kExperts);
    const Tensor out = side.Normal(kBF16, sources.rows, kWidth);
    side.backend.Run(ops::AddExpertBias{side.Normal(kF32, 1, 6 * kWidth), sources, starts, out});
    side.Expect("out", out);
    for (const bool adds : {false, true}) {
      const GradientSink d_bias = VectorSink(side, 6 * kWidth, adds);
      side.backend.Run(
          ops::ExpertBiasGradient{side.Normal(kBF16, sources.rows, kWidth), starts, d_bias});
      side.Expect("d_bias", d_bias.tensor);
    }
  });
}

TEST_F(CudaOps, ClampedGlu) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    const ops::ClampedGlu forward = {side.Normal(kBF16, 144, 2 * kWidth, 5), make(144, kWidth)};
    side.backend.Run(forward);
    side.Expect("out", forward.out);
    const ops::ClampedGluBackward backward = {side.Normal(kBF16, 144, kWidth), forward.gate_up,
                                              make(144, 2 * kWidth)};
    side.backend.Run(backward);
    side.Expect("d_gate_up", backward.d_gate_up);
  });
}

// The rows past `live` are zeros.
Operand RoutedOperand(Side& side, DType dtype, int64_t live, int64_t rows, int64_t cols) {
  std::vector<float> values(rows * cols);
  for (int64_t i = 0; i < live * cols; ++i) values[i] = RandomNormal(cols, i);
  const Operand out = side.BlankOperand(dtype, rows, cols, 16);
  side.backend.Run(ops::Cast{side.From(kBF16, rows, values), out});
  return out;
}

void RunExperts(Side& side, DType dtype, int64_t outputs, const std::vector<int32_t>& bounds,
                double slack) {
  const ops::ExpertShape experts = {static_cast<int>(bounds.size()) - 1, 1};
  const int64_t rows = bounds.back() + 5 * ops::ExpertShape::kRowMultiple;
  const DType half = HalfFor(dtype);
  side.Prepare({.rows = rows, .samples = 1, .sample_length = 1});
  const Tensor starts = side.Indices(bounds);
  const Operand x = RoutedOperand(side, ForwardFor(dtype), bounds.back(), rows, kWidth);
  const Operand d_out = RoutedOperand(side, dtype, bounds.back(), rows, outputs);
  const Operand weight = NormalOperand(side, ForwardFor(dtype), experts.count * outputs, kWidth);

  const Tensor out = side.Blank(half, rows, outputs);
  side.backend.Run(ops::GroupedLinear{x, weight, starts, experts, out});
  side.Expect("out", out, slack);
  const Tensor d_x = side.Blank(half, rows, kWidth);
  side.backend.Run(ops::GroupedLinearInputGradient{d_out, weight, starts, experts, d_x});
  side.Expect("d_x", d_x, slack);
  for (const DType format : {kF32, dtype == kF16 ? kF32 : kBF16}) {
    for (const bool adds : {false, true}) {
      // As for the router, these sums are made not to cancel.
      const Tensor d_weight = adds ? side.Normal(format, weight.rows(), kWidth, 10, 200)
                                   : side.Blank(format, weight.rows(), kWidth);
      side.backend.Run(
          ops::GroupedLinearWeightGradient{d_out, x, starts, experts, {d_weight, adds}});
      side.Expect("d_weight", d_weight, slack);
    }
  }
}

// Two tiles of a cluster have one expert or two, and the second and the last expert have no rows.
const std::vector<int32_t> kBounds = {0, 384, 384, 512, 768, 896, 896};

// The sums of the busiest expert are twice the root mean square over all of them.
double GroupedSlack(DType dtype) { return 2 * SlackOf(dtype); }

TEST_F(CudaOps, GroupedGemmsInEachFormat) {
  for (const DType dtype : {kBF16, kF16, kE4M3, kE5M2}) {
    SCOPED_TRACE(NameOf(dtype));
    ExpectTwins([&](Side& side) { RunExperts(side, dtype, 336, kBounds, GroupedSlack(dtype)); });
  }
}

TEST_F(CudaOps, GroupedGemmsOverMoreTilesThanRunAtOnce) {
  std::vector<int32_t> bounds = {0};
  for (int expert = 0; expert < 40; ++expert) bounds.push_back(bounds.back() + expert % 5 * 128);
  ExpectTwins([&](Side& side) { RunExperts(side, kE5M2, 272, bounds, GroupedSlack(kE5M2)); });
}

TEST_F(CudaOps, GroupedGemmsOneExpertAtATime) {
  ExpectTwins([](Side& side) { RunExperts(side, kBF16, 40, kBounds, GroupedSlack(kBF16)); });
  for (const DType dtype : {kBF16, kE5M2}) {
    ExpectTwins([&](Side& side) { RunExperts(side, dtype, 48, kBounds, GroupedSlack(dtype)); },
                /*as_older_card=*/true);
  }
}

}  // namespace
}  // namespace octet::testing
