#pragma once

#include "kernels/ops/activation.h"
#include "kernels/ops/op.h"

namespace octet::ops {

// GELU of `up` plus a bias. Rows from `tokens` on become zero.
struct Gelu {
  Tensor up;
  Tensor input_bias;  // may be absent
  int64_t tokens = 0;
  Operand out;
  // Otherwise it has the tanh form.
  bool exact = false;

  static bool is_cheap() { return true; }
  static const char* name() { return "gelu"; }
  void Operands(OperandVisitor& visitor) {
    visitor.LiveRows(tokens, up);
    visitor.Read(up, input_bias);
    visitor.Write(out);
  }
  void Backward(Tape& tape) const;
};

struct GeluBackward {
  // Its `out` may be absent, and is otherwise written again, in FP8 at the scale that it had.
  Gelu forward;
  Tensor d_out;
  Operand d_up;
  GradientSink d_bias;  // may be absent

  static const char* name() { return "gelu backward"; }
  void Operands(OperandVisitor& visitor) {
    visitor.LiveRows(forward.tokens, forward.up);
    visitor.Read(d_out, forward.up, forward.input_bias);
    visitor.Write(d_up, d_bias);
    visitor.Rewrite(forward.out);
  }
  void Limit(OpLimits& limits) const { limits.AllowBias(d_out.cols); }
};

inline void Gelu::Backward(Tape& tape) const {
  tape.Add(
      GeluBackward{*this, tape.GradientOf(out.values), {tape.Fresh(up)}, tape.Sink(input_bias)});
}

}  // namespace octet::ops
