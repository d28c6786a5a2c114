#include "kernels/ops/sliced_cross_entropy.h"

#include <vector>

#include "kernels/cpu/softmax.h"

namespace octet::cpu {
namespace {

void SummariseLogits(const ops::SummariseLogits& op) {
#pragma omp parallel for
  for (int64_t row = 0; row < op.logits.rows; ++row) {
    std::vector<float> values(op.count);
    Decode(op.logits.dtype, op.logits.Rows(row, 1).data, op.count, values.data());
    const int64_t label = op.labels.as<int32_t>()[row] - op.first_token;
    const auto largest = std::ranges::max_element(values);
    ops::LogitSummary& summary = op.summaries.as<ops::LogitSummary>()[row];
    summary = {.chosen = label >= 0 && label < op.count ? values[label] : 0,
               .largest = *largest,
               .likeliest = static_cast<int32_t>(op.first_token + (largest - values.begin()))};
    summary.log_sum_exp = Softmax(values.data(), op.count);
  }
}

void SlicedCrossEntropy(const ops::SlicedCrossEntropy& op) {
  const Tensor& logits = op.entropy.logits;
#pragma omp parallel for
  for (int64_t row = 0; row < logits.rows; ++row) {
    const ops::LogitSummary whole = op.WholeOf(row);
    op.WriteResults(row, whole);
    if (!op.entropy.write_gradient) continue;
    const Floats values = Floats::Read(logits.Rows(row, 1));
    for (int64_t col = 0; col < logits.cols; ++col)
      values.data()[col] = op.GradientAt(row, col, values.data()[col], whole);
    values.Store(logits.Rows(row, 1));
  }
}

const bool kRegistered = Kernels::Register(SummariseLogits, SlicedCrossEntropy);

}  // namespace
}  // namespace octet::cpu
