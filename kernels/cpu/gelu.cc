#include "kernels/gelu.h"

#include <algorithm>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/ops.h"

namespace octet::cpu {
namespace {

inline float Gate(float x) { return 1 / (1 + expf(-GeluLogit(x))); }

}  // namespace

void Gelu(const GeluArgs& args) {
  const Floats up = Floats::Read(args.up);
  const Floats out = Floats::Blank(args.out);
  const float* bias = args.bias.as<float>();
  const int64_t width = args.up.cols;
#pragma omp parallel for
  for (int64_t row = 0; row < args.tokens; ++row) {
    const float* in = up.row(row);
    float* values = out.row(row);
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) values[i] = (in[i] + bias[i]) * Gate(in[i] + bias[i]);
  }
  std::fill(out.row(args.tokens), out.row(args.up.rows), 0.0F);
  out.Store(args.out);
}

void GeluBackward(const GeluBackwardArgs& args) {
  const GeluArgs& forward = args.forward;
  const Floats up = Floats::Read(forward.up);
  const Floats d_out = Floats::Read(args.d_out);
  const Floats d_up = Floats::Blank(args.d_up);
  const float* bias = forward.bias.as<float>();
  const int64_t width = forward.up.cols;
#pragma omp parallel for
  for (int64_t row = 0; row < forward.tokens; ++row) {
    const float* in = up.row(row);
    const float* upstream = d_out.row(row);
    float* values = d_up.row(row);
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      values[i] = upstream[i] * GeluSlope(in[i] + bias[i], Gate(in[i] + bias[i]));
    }
  }
  std::fill(d_up.row(forward.tokens), d_up.row(forward.up.rows), 0.0F);
  StoreColumnSums(d_up.data(), forward.tokens, args.d_bias);
  d_up.Store(args.d_up);

  if (forward.out) {
    // Forward has recorded these values already.
    Fp8Scale unrecorded = forward.out.scale ? *forward.out.scale : Fp8Scale{};
    Gelu({forward.up,
          forward.bias,
          forward.tokens,
          {forward.out.values, forward.out.transposed, &unrecorded}});
  }
}

}  // namespace octet::cpu
