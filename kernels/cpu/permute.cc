#include "kernels/ops/permute.h"

#include <numeric>
#include <span>
#include <vector>

#include "kernels/cpu/floats.h"
#include "kernels/ops/expert_shape.h"

namespace octet::cpu {
namespace {

std::span<int32_t> IndicesOf(const Tensor& tensor) {
  return {tensor.as<int32_t>(), static_cast<size_t>(tensor.size())};
}

void SortByExpert(const ops::SortByExpert& op) {
  const std::span choices = IndicesOf(op.choices);
  const std::span rows = IndicesOf(op.permutation.rows);
  const std::span sources = IndicesOf(op.permutation.sources);
  const std::span starts = IndicesOf(op.permutation.starts);
  std::ranges::fill(starts, 0);
  const auto place_of = [&](int64_t expert) {
    const int64_t place = expert - op.first_expert;
    return place + 1 < std::ssize(starts) ? place : -1;
  };
  for (const int32_t expert : choices) {
    if (place_of(expert) >= 0) ++starts[place_of(expert) + 1];
  }
  for (size_t end = 1; end < starts.size(); ++end)
    starts[end] = RoundUp(starts[end - 1] + starts[end], ops::ExpertShape::kRowMultiple);

  std::ranges::fill(sources, -1);
  std::vector<int32_t> next(starts.begin(), starts.end());
  for (int32_t choice = 0; choice < std::ssize(choices); ++choice) {
    const int64_t place = place_of(choices[choice]);
    rows[choice] = place < 0 ? -1 : next[place]++;
    if (rows[choice] >= 0) sources[rows[choice]] = choice;
  }
}

// Writes each routed row as its token's row of `x`, times its weight if there are any.
void Distribute(const Floats& x, const Tensor& sources, int64_t per_token, const float* weights,
                const Operand& routed) {
  const Floats out = Floats::Blank(routed);
  const int64_t width = routed.cols();
#pragma omp parallel for
  for (int64_t row = 0; row < sources.rows; ++row) {
    const int32_t choice = sources.as<int32_t>()[row];
    if (choice < 0) {
      std::fill_n(out.row(row), width, 0.0F);
      continue;
    }
    const float weight = weights == nullptr ? 1 : weights[choice];
    const float* token = x.row(choice / per_token);
    for (int64_t col = 0; col < width; ++col) out.row(row)[col] = weight * token[col];
  }
  out.Store(routed);
}

void Permute(const ops::Permute& op) {
  Distribute(Floats::Read(op.x), op.sources, op.per_token, nullptr, op.routed);
}

void Unpermute(const ops::Unpermute& op) {
  const Floats routed = Floats::Read(op.routed);
  const Floats addend = op.addend ? Floats::Read(op.addend) : Floats();
  const Floats out = Floats::Blank(op.out);
  const int64_t width = op.out.cols;
  const int64_t per_token = op.rows.cols;
#pragma omp parallel for
  for (int64_t token = 0; token < op.out.rows; ++token) {
    float* sum = out.row(token);
    for (int64_t col = 0; col < width; ++col) sum[col] = op.addend ? addend.row(token)[col] : 0;
    for (int64_t choice = token * per_token; choice < (token + 1) * per_token; ++choice) {
      const int32_t row = op.rows.as<int32_t>()[choice];
      if (row < 0) continue;
      const float weight = op.weights ? op.weights.as<float>()[choice] : 1;
      for (int64_t col = 0; col < width; ++col) sum[col] += weight * routed.row(row)[col];
    }
  }
  out.Store(op.out);
}

void UnpermuteBackward(const ops::UnpermuteBackward& op) {
  const Floats d_out = Floats::Read(op.d_out);
  const int64_t per_token = op.weights.cols;
  if (op.d_routed) Distribute(d_out, op.sources, per_token, op.weights.as<float>(), op.d_routed);
  if (!op.d_weights) return;

  const Floats routed = Floats::Read(op.routed);
#pragma omp parallel for
  for (int64_t choice = 0; choice < op.rows.size(); ++choice) {
    const int32_t row = op.rows.as<int32_t>()[choice];
    op.d_weights.as<float>()[choice] =
        row < 0 ? 0
                : std::inner_product(routed.row(row), routed.row(row + 1),
                                     d_out.row(choice / per_token), 0.0F);
  }
}

const bool kRegistered = Kernels::Register(SortByExpert, Permute, Unpermute, UnpermuteBackward);

}  // namespace
}  // namespace octet::cpu
