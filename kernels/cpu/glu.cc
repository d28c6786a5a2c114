#include "kernels/ops/glu.h"

#include "kernels/cpu/floats.h"

namespace octet::cpu {
namespace {

using ops::Activation;

template <Activation kActivation>
float Sigmoid(float gate) {
  return ops::Sigmoid(ops::Logit<kActivation>(gate));
}

template <Activation kActivation>
void ForwardWith(const ops::Glu& op) {
  const Floats in = Floats::Read(op.gate_up);
  const Floats result = Floats::Blank(op.out);
  const int64_t width = op.out.cols();
#pragma omp parallel for
  for (int64_t row = 0; row < op.gate_up.rows; ++row) {
    const float* gate = in.row(row);
    const float* up = gate + width;
    float* values = result.row(row);
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) values[i] = gate[i] * Sigmoid<kActivation>(gate[i]) * up[i];
  }
  result.Store(op.out);
}

template <Activation kActivation>
void BackwardWith(const ops::GluBackward& op) {
  const Floats in = Floats::Read(op.gate_up);
  const Floats d_out = Floats::Read(op.d_out);
  const Floats result = Floats::Blank(op.d_gate_up);
  const int64_t width = op.d_out.cols;
#pragma omp parallel for
  for (int64_t row = 0; row < op.d_out.rows; ++row) {
    const float* gate = in.row(row);
    const float* up = gate + width;
    const float* upstream = d_out.row(row);
    float* d_gate = result.row(row);
    float* d_up = d_gate + width;
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      const float sigmoid = Sigmoid<kActivation>(gate[i]);
      const float activated = gate[i] * sigmoid;
      d_gate[i] = upstream[i] * up[i] * ops::Slope<kActivation>(gate[i], sigmoid);
      d_up[i] = upstream[i] * activated;
    }
  }
  result.Store(op.d_gate_up);

  if (op.out) {
    // Forward has recorded these values already.
    Fp8Scale unrecorded = op.out.scale ? *op.out.scale : Fp8Scale{};
    ForwardWith<kActivation>({op.gate_up, {op.out.values, op.out.transposed, &unrecorded}});
  }
}

void Forward(const ops::Glu& op) {
  if (op.activation == Activation::kSilu) return ForwardWith<Activation::kSilu>(op);
  ForwardWith<Activation::kGeluTanh>(op);
}

void Backward(const ops::GluBackward& op) {
  if (op.activation == Activation::kSilu) return BackwardWith<Activation::kSilu>(op);
  BackwardWith<Activation::kGeluTanh>(op);
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace
}  // namespace octet::cpu
