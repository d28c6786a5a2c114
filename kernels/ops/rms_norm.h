#pragma once

#include "kernels/ops/op.h"

namespace octet::ops {

struct RmsNormBackward {
  Tensor d_out;
  Tensor x;
  Tensor weight;
  Tensor inverse_rms;
  GradientSink d_x;       // may be `d_out` itself
  GradientSink d_weight;  // may be absent
  float weight_offset = 0;

  static const char* name() { return "norm backward"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(d_out, x, weight, inverse_rms);
    visitor.Write(d_x, d_weight);
  }
  void Limit(OpLimits& limits) const { limits.AllowNorm(x.cols); }
};

// out = addend + x / sqrt(mean(x^2) + epsilon) * (weight_offset + weight)
struct RmsNorm {
  Tensor x;
  Tensor weight;
  float epsilon = 0;
  Tensor inverse_rms;  // written: one for each row
  Operand out;         // `values` must be present
  float weight_offset = 0;
  Tensor addend;  // may be absent

  static bool is_cheap() { return true; }
  static const char* name() { return "norm"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(x, weight, addend);
    visitor.Write(inverse_rms, out);
  }
  void Backward(Tape& tape) const {
    if (tape.Needs(x) || tape.Needs(weight)) {
      tape.Add(RmsNormBackward{tape.GradientOf(out.values), x, weight, inverse_rms, tape.Sink(x),
                               tape.Sink(weight), weight_offset});
    }
    tape.PassOn(out.values, addend);
  }
};

}  // namespace octet::ops
