#pragma once

#include "kernels/ops/activation.h"
#include "kernels/ops/op.h"

namespace octet::ops {

struct GluBackward {
  Tensor d_out;
  Tensor gate_up;
  Operand d_gate_up;
  // May be absent: the forward result again, in FP8 at the scale that it had.
  Operand out;
  Activation activation = Activation::kSilu;

  const char* name() const {
    return activation == Activation::kSilu ? "swiglu backward" : "geglu backward";
  }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(d_out, gate_up);
    visitor.Write(d_gate_up);
    visitor.Rewrite(out);
  }
};

// SwiGLU or GeGLU. A row of `gate_up` holds the gates, then the values that they multiply.
struct Glu {
  Tensor gate_up;
  Operand out;
  Activation activation = Activation::kSilu;

  static bool is_cheap() { return true; }
  const char* name() const { return activation == Activation::kSilu ? "swiglu" : "geglu"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(gate_up);
    visitor.Write(out);
  }
  void Backward(Tape& tape) const {
    tape.Add(
        GluBackward{tape.GradientOf(out.values), gate_up, {tape.Fresh(gate_up)}, out, activation});
  }
};

}  // namespace octet::ops
