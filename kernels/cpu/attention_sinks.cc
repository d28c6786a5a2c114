#include "kernels/ops/attention_sinks.h"

#include <numeric>
#include <vector>

#include "kernels/cpu/floats.h"

namespace octet::cpu {
namespace {

void AddSinks(const ops::AddSinks& op) {
  const Floats out = Floats::Read(op.out);
  const int64_t heads = op.sinks.size();
  const int64_t width = op.out.cols / heads;
#pragma omp parallel for
  for (int64_t i = 0; i < op.tokens * heads; ++i) {
    float& sum = op.log_sum_exp.as<float>()[i];
    const float with_sink = ops::LogAddExp(sum, op.sinks.as<float>()[i % heads]);
    const float share = std::exp(sum - with_sink);
    for (int64_t col = 0; col < width; ++col) out.data()[i * width + col] *= share;
    sum = with_sink;
  }
  out.Store(op.out);
}

void SinksGradient(const ops::SinksGradient& op) {
  const Floats out = Floats::Read(op.out);
  const Floats d_out = Floats::Read(op.d_out);
  const int64_t heads = op.sinks.size();
  const int64_t width = op.out.cols / heads;
  std::vector<float> terms(op.tokens * heads);
#pragma omp parallel for
  for (int64_t i = 0; i < op.tokens * heads; ++i) {
    const float* head = out.data() + i * width;
    terms[i] = -std::exp(op.sinks.as<float>()[i % heads] - op.log_sum_exp.as<float>()[i]) *
               std::inner_product(head, head + width, d_out.data() + i * width, 0.0F);
  }
  StoreColumnSums(terms.data(), op.tokens, op.d_sinks);
}

const bool kRegistered = Kernels::Register(AddSinks, SinksGradient);

}  // namespace
}  // namespace octet::cpu
