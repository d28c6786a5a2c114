#include "kernels/ops/router.h"

#include <numeric>
#include <span>
#include <vector>

#include "kernels/cpu/floats.h"
#include "kernels/ops/fill.h"
#include "kernels/ops/linear.h"

namespace octet::cpu {
namespace {

template <typename T>
std::span<T> RowOf(const Tensor& tensor, int64_t row) {
  return {tensor.as<T>() + row * tensor.cols, static_cast<size_t>(tensor.cols)};
}

void Softmax(std::span<float> values) {
  const float largest = std::ranges::max(values);
  float sum = 0;
  for (float& value : values) sum += value = std::exp(value - largest);
  for (float& value : values) value /= sum;
}

// Chooses different experts also if the probabilities are NaN.
void ChooseLikeliest(std::span<const float> probabilities, std::span<int32_t> choices) {
  for (auto slot = choices.begin(); slot != choices.end(); ++slot) {
    *slot = -1;
    for (int32_t expert = 0; expert < std::ssize(probabilities); ++expert) {
      const bool is_better = *slot < 0 || probabilities[expert] > probabilities[*slot];
      if (is_better && std::find(choices.begin(), slot, expert) == slot) *slot = expert;
    }
  }
}

// What the chosen probabilities are divided by.
float Divisor(const ops::RouterSettings& settings, std::span<const float> probabilities,
              std::span<const int32_t> choices) {
  if (!settings.normalize) return 1;
  float sum = 0;
  for (const int32_t expert : choices) sum += probabilities[expert];
  return sum;
}

void Route(const ops::Route& op) {
  Run(ops::Gemm{{op.x}, {op.router}, {}, op.probabilities});
#pragma omp parallel for
  for (int64_t row = 0; row < op.x.rows; ++row) {
    const std::span probabilities = RowOf<float>(op.probabilities, row);
    const std::span choices = RowOf<int32_t>(op.choices, row);
    const std::span weights = RowOf<float>(op.weights, row);
    if (row >= op.tokens) {
      std::ranges::fill(choices, -1);
      std::ranges::fill(weights, 0.0F);
      continue;
    }
    if (op.bias)
      std::ranges::transform(probabilities, RowOf<float>(op.bias, 0), probabilities.begin(),
                             std::plus());
    Softmax(probabilities);
    ChooseLikeliest(probabilities, choices);
    const float divisor = Divisor(op.settings, probabilities, choices);
    for (size_t i = 0; i < choices.size(); ++i) weights[i] = probabilities[choices[i]] / divisor;
  }
}

double BalanceFactor(const ops::ExpertShape& experts, const ops::RoutingSums& sums, int sample) {
  const std::span choices = RowOf<float>(sums.choices, sample);
  return ops::BalanceFactor(experts, sums.targets.as<int32_t>()[sample],
                            std::accumulate(choices.begin(), choices.end(), 0.0));
}

// `gradient` comes with that of the row's probabilities from the balancing loss, and leaves with
// that of its logits.
void DifferentiateRow(const ops::RouteBackward& op, int64_t row, std::span<float> gradient) {
  const std::span probabilities = RowOf<float>(op.probabilities, row);
  const std::span choices = RowOf<int32_t>(op.choices, row);
  const std::span d_weights = RowOf<float>(op.d_weights, row);
  const float divisor = Divisor(op.settings, probabilities, choices);
  float of_weights = 0;
  for (size_t i = 0; i < choices.size(); ++i)
    of_weights += d_weights[i] * probabilities[choices[i]] / divisor;
  // Normalised weights do not depend on the other experts' logits. Leaving them out of the mean
  // keeps rounding noise, which AdamW would follow, from the gradient of an idle expert.
  const bool normalize = op.settings.normalize;
  const float mean = std::inner_product(gradient.begin(), gradient.end(), probabilities.begin(),
                                        normalize ? 0 : of_weights);
  for (size_t i = 0; i < choices.size(); ++i)
    gradient[choices[i]] += (d_weights[i] - (normalize ? of_weights : 0)) / divisor;
  for (size_t expert = 0; expert < gradient.size(); ++expert)
    gradient[expert] = probabilities[expert] * (gradient[expert] - mean);
}

void RouteBackward(const ops::RouteBackward& op) {
  std::vector<float> values(op.probabilities.size());
  const Tensor d_logits = {values.data(), DType::kF32, op.probabilities.rows,
                           op.probabilities.cols};
  const int32_t* starts = op.packing.host_starts;
#pragma omp parallel for
  for (int sample = 0; sample < op.packing.samples; ++sample) {
    const auto factor = static_cast<float>(op.loss.scale * op.settings.balance_weight *
                                           BalanceFactor(op.settings.experts, op.sums, sample));
    for (int64_t row = starts[sample]; row < starts[sample + 1]; ++row) {
      const std::span gradient = RowOf<float>(d_logits, row);
      std::ranges::transform(RowOf<float>(op.sums.choices, sample), gradient.begin(),
                             [&](float choices) { return factor * choices; });
      DifferentiateRow(op, row, gradient);
    }
  }
  StoreColumnSums(values.data(), d_logits.rows, op.d_bias);
  if (op.d_router.tensor)
    Run(ops::Gemm{{d_logits, true}, {op.x, true}, ops::AddendOf(op.d_router), op.d_router.tensor});
  if (op.d_x.tensor)
    Run(ops::Gemm{{d_logits}, {op.router, true}, ops::AddendOf(op.d_x), op.d_x.tensor});
}

void CountRouting(const ops::CountRouting& op) {
  const ops::RoutingSums& sums = op.sums;
  if (op.router == 0) {
    Run(ops::Zero{sums.choices});
    Run(ops::Zero{sums.probabilities});
  }
  const int32_t* starts = op.packing.host_starts;
  for (int sample = 0; sample < op.packing.samples; ++sample) {
    if (sums.targets.as<int32_t>()[sample] == 0) continue;
    const std::span probabilities = RowOf<float>(sums.probabilities, sample);
    for (int64_t row = starts[sample]; row < starts[sample + 1]; ++row) {
      std::ranges::transform(RowOf<float>(op.probabilities, row), probabilities,
                             probabilities.begin(), std::plus());
      for (const int32_t expert : RowOf<int32_t>(op.choices, row)) {
        ++RowOf<float>(sums.choices, sample)[expert];
        ++sums.layer_choices[op.router * op.probabilities.cols + expert];
      }
    }
  }
}

void BalanceLoss(const ops::BalanceLoss& op) {
  for (int sample = 0; sample < op.sums.choices.rows; ++sample) {
    const std::span choices = RowOf<float>(op.sums.choices, sample);
    *op.sums.balance_loss +=
        BalanceFactor(op.experts, op.sums, sample) *
        std::inner_product(choices.begin(), choices.end(),
                           RowOf<float>(op.sums.probabilities, sample).begin(), 0.0);
  }
}

const bool kRegistered = Kernels::Register(Route, RouteBackward, CountRouting, BalanceLoss);

}  // namespace
}  // namespace octet::cpu
