#include "kernels/cpu/floats.h"
#include "kernels/cpu/ops.h"

namespace octet::cpu {
namespace {

inline float Sigmoid(float x) { return 1 / (1 + expf(-x)); }

}  // namespace

void SwiGlu(const Tensor& gate_up, const Operand& out) {
  const Floats in = Floats::Read(gate_up);
  const Floats result = Floats::Blank(out);
  const int64_t width = out.cols();
#pragma omp parallel for
  for (int64_t row = 0; row < gate_up.rows; ++row) {
    const float* gate = in.row(row);
    const float* up = gate + width;
    float* values = result.row(row);
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) values[i] = gate[i] * Sigmoid(gate[i]) * up[i];
  }
  result.Store(out);
}

void SwiGluBackward(const SwiGluBackwardArgs& args) {
  const Floats in = Floats::Read(args.gate_up);
  const Floats d_out = Floats::Read(args.d_out);
  const Floats result = Floats::Blank(args.d_gate_up);
  const int64_t width = args.d_out.cols;
#pragma omp parallel for
  for (int64_t row = 0; row < args.d_out.rows; ++row) {
    const float* gate = in.row(row);
    const float* up = gate + width;
    const float* upstream = d_out.row(row);
    float* d_gate = result.row(row);
    float* d_up = d_gate + width;
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      const float sigmoid = Sigmoid(gate[i]);
      const float silu = gate[i] * sigmoid;
      d_gate[i] = upstream[i] * up[i] * (sigmoid + silu * (1 - sigmoid));
      d_up[i] = upstream[i] * silu;
    }
  }
  result.Store(args.d_gate_up);

  if (args.out) {
    // Forward has recorded these values already.
    Fp8Scale unrecorded = args.out.scale ? *args.out.scale : Fp8Scale{};
    SwiGlu(args.gate_up, {args.out.values, args.out.transposed, &unrecorded});
  }
}

}  // namespace octet::cpu
