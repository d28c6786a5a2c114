#include "kernels/ops/clamped_glu.h"

#include "kernels/cpu/floats.h"

namespace octet::cpu {
namespace {

void Forward(const ops::ClampedGlu& op) {
  const Floats in = Floats::Read(op.gate_up);
  const Floats out = Floats::Blank(op.out);
#pragma omp parallel for
  for (int64_t i = 0; i < op.gate_up.size() / 2; ++i)
    out.data()[i] = ops::ClampedPair::Of(in.data()[2 * i], in.data()[2 * i + 1]).result;
  out.Store(op.out);
}

void Backward(const ops::ClampedGluBackward& op) {
  const Floats in = Floats::Read(op.gate_up);
  const Floats d_out = Floats::Read(op.d_out);
  const Floats d_in = Floats::Blank(op.d_gate_up);
#pragma omp parallel for
  for (int64_t i = 0; i < op.d_out.size(); ++i) {
    const auto pair = ops::ClampedPair::Of(in.data()[2 * i], in.data()[2 * i + 1]);
    d_in.data()[2 * i] = d_out.data()[i] * pair.by_gate;
    d_in.data()[2 * i + 1] = d_out.data()[i] * pair.by_up;
  }
  d_in.Store(op.d_gate_up);
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace
}  // namespace octet::cpu
