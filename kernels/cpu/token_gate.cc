#include "kernels/ops/token_gate.h"

#include <numeric>
#include <vector>

#include "kernels/cpu/floats.h"
#include "kernels/ops/activation.h"

namespace octet::cpu {
namespace {

void Forward(const ops::TokenGate& op) {
  const Floats x = Floats::Read(op.x);
  const Floats input = Floats::Read(op.input);
  const Floats out = Floats::Blank(op.out);
  const Floats term = op.term ? Floats::Read(op.term) : Floats();
  const float* weight = op.weight.as<float>();
  const int64_t width = op.x.cols;
#pragma omp parallel for
  for (int64_t row = 0; row < op.x.rows; ++row) {
    const float start = op.term ? op.term_scale * *term.row(row) : 0;
    const float gate =
        ops::Sigmoid(std::inner_product(weight, weight + width, input.row(row), start));
    op.gates.as<float>()[row] = gate;
    for (int64_t col = 0; col < width; ++col) out.row(row)[col] = gate * x.row(row)[col];
  }
  out.Store(op.out);
}

void Backward(const ops::TokenGateBackward& op) {
  const Floats x = Floats::Read(op.x);
  const Floats input = Floats::Read(op.input);
  const Floats d_out = Floats::Read(op.d_out);
  const Floats d_x = Floats::Blank(op.d_x);
  const Tensor& sink = op.d_input.tensor;
  const Floats d_input = op.d_input.accumulate ? Floats::Read(sink) : Floats::Zeros(sink);
  const Floats d_term = op.d_term ? Floats::Zeros(op.d_term) : Floats();
  const int64_t width = op.x.cols;
  std::vector<float> d_weights(op.x.size());
#pragma omp parallel for
  for (int64_t row = 0; row < op.x.rows; ++row) {
    const float gate = op.gates.as<float>()[row];
    const float d_gate = std::inner_product(x.row(row), x.row(row + 1), d_out.row(row), 0.0F);
    const float d_logit = d_gate * gate * (1 - gate);
    if (op.d_term) *d_term.row(row) = op.term_scale * d_logit;
    for (int64_t col = 0; col < width; ++col) {
      d_x.row(row)[col] = gate * d_out.row(row)[col];
      d_input.row(row)[col] += d_logit * op.weight.as<float>()[col];
      d_weights[row * width + col] = d_logit * input.row(row)[col];
    }
  }
  d_x.Store(op.d_x);
  d_input.Store(sink);
  if (op.d_term) d_term.Store(op.d_term);
  StoreColumnSums(d_weights.data(), op.x.rows, op.d_weight);
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace
}  // namespace octet::cpu
