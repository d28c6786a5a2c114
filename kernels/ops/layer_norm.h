#pragma once

#include "kernels/ops/rms_norm.h"

namespace octet::ops {

struct LayerNormBackward {
  RmsNormBackward norm;
  GradientSink d_bias;  // may be absent

  static const char* name() { return "norm backward"; }
  void Operands(OperandVisitor& visitor) {
    norm.Operands(visitor);
    visitor.Write(d_bias);
  }
  void Limit(OpLimits& limits) const { norm.Limit(limits); }
};

// RmsNorm of each row less its mean, plus a bias. Rows from `tokens` on become zero.
struct LayerNorm {
  RmsNorm norm;  // with no offset and no addend
  Tensor bias;
  int64_t tokens = 0;

  static bool is_cheap() { return true; }
  static const char* name() { return "norm"; }
  void Operands(OperandVisitor& visitor) {
    visitor.LiveRows(tokens, norm.x);
    visitor.Read(bias);
    norm.Operands(visitor);
  }
  void Backward(Tape& tape) const {
    tape.Add(LayerNormBackward{{tape.GradientOf(norm.out.values), norm.x, norm.weight,
                                norm.inverse_rms, tape.Sink(norm.x), tape.Sink(norm.weight)},
                               tape.Sink(bias)});
  }
};

}  // namespace octet::ops
