#pragma once

#include "kernels/ops/op.h"

namespace octet::ops {

struct TokenGateBackward {
  Tensor x;
  Tensor input;
  Tensor weight;
  Tensor gates;
  Tensor d_out;
  Tensor d_x;
  GradientSink d_input;
  GradientSink d_weight;  // may be absent
  Tensor d_term;          // may be absent
  float term_scale = 0;

  static const char* name() { return "token gate backward"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(x, input, weight, gates, d_out);
    visitor.Write(d_x, d_input, d_weight, d_term);
  }
  void Limit(OpLimits& limits) const { limits.AllowNorm(x.cols); }
};

// out = x * sigmoid(input . weight), with one gate for each row. All are as wide as `x`, and
// `weight` is FP32.
struct TokenGate {
  Tensor x;
  Tensor input;
  Tensor weight;
  Tensor gates;  // written: one for each row
  Tensor out;
  // If present, its first column times the scale is added to the logit. It has eight.
  Tensor term;
  float term_scale = 0;

  static bool is_cheap() { return true; }
  static const char* name() { return "token gate"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(x, input, weight, term);
    visitor.Write(gates, out);
  }
  void Backward(Tape& tape) const {
    tape.Add(TokenGateBackward{x, input, weight, gates, tape.GradientOf(out), tape.Fresh(x),
                               tape.Sink(input), tape.Sink(weight),
                               term ? tape.Fresh(term) : Tensor{}, term_scale});
  }
};

}  // namespace octet::ops
