#include "kernels/ops/gelu.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/floats.h"

namespace octet::cpu {
namespace {

inline float Gate(float x) { return ops::Sigmoid(ops::GeluLogit(x)); }

std::vector<float> BiasOf(const ops::Gelu& op) {
  const auto* bias = op.input_bias.as<float>();
  return bias == nullptr ? std::vector<float>(op.up.cols) : std::vector(bias, bias + op.up.cols);
}

void Gelu(const ops::Gelu& args) {
  const Floats up = Floats::Read(args.up);
  const Floats out = Floats::Blank(args.out);
  const std::vector<float> biases = BiasOf(args);
  const float* bias = biases.data();
  const int64_t width = args.up.cols;
#pragma omp parallel for
  for (int64_t row = 0; row < args.tokens; ++row) {
    const float* in = up.row(row);
    float* values = out.row(row);
    if (args.exact) {
      for (int64_t i = 0; i < width; ++i)
        values[i] = (in[i] + bias[i]) * ops::NormalCdf(in[i] + bias[i]);
      continue;
    }
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) values[i] = (in[i] + bias[i]) * Gate(in[i] + bias[i]);
  }
  std::fill(out.row(args.tokens), out.row(args.up.rows), 0.0F);
  out.Store(args.out);
}

void GeluBackward(const ops::GeluBackward& args) {
  const ops::Gelu& forward = args.forward;
  const Floats up = Floats::Read(forward.up);
  const Floats d_out = Floats::Read(args.d_out);
  const Floats d_up = Floats::Blank(args.d_up);
  const std::vector<float> biases = BiasOf(forward);
  const float* bias = biases.data();
  const int64_t width = forward.up.cols;
#pragma omp parallel for
  for (int64_t row = 0; row < forward.tokens; ++row) {
    const float* in = up.row(row);
    const float* upstream = d_out.row(row);
    float* values = d_up.row(row);
    if (forward.exact) {
      for (int64_t i = 0; i < width; ++i)
        values[i] =
            upstream[i] * ops::ExactGeluSlope(in[i] + bias[i], ops::NormalCdf(in[i] + bias[i]));
      continue;
    }
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      values[i] = upstream[i] * ops::GeluSlope(in[i] + bias[i], Gate(in[i] + bias[i]));
    }
  }
  std::fill(d_up.row(forward.tokens), d_up.row(forward.up.rows), 0.0F);
  StoreColumnSums(d_up.data(), forward.tokens, args.d_bias);
  d_up.Store(args.d_up);

  if (forward.out) {
    // Forward has recorded these values already.
    Fp8Scale unrecorded = forward.out.scale ? *forward.out.scale : Fp8Scale{};
    Gelu({forward.up,
          forward.input_bias,
          forward.tokens,
          {forward.out.values, forward.out.transposed, &unrecorded},
          forward.exact});
  }
}

const bool kRegistered = Kernels::Register(Gelu, GeluBackward);

}  // namespace
}  // namespace octet::cpu
