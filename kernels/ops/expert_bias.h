#pragma once

#include "kernels/ops/op.h"

// A bias for each expert, on its own routed rows. The biases are one row, expert after expert.

namespace octet::ops {

struct ExpertBiasGradient {
  Tensor d_out;
  Tensor starts;
  GradientSink d_bias;

  static const char* name() { return "bias"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(d_out, starts);
    visitor.Write(d_bias);
  }
};

struct AddExpertBias {
  Tensor bias;
  // As Permutation's.
  Tensor sources;
  Tensor starts;
  Tensor out;

  static const char* name() { return "bias"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(bias, sources, starts);
    visitor.Add(out);
  }
  void Backward(Tape& tape) const {
    tape.Add(ExpertBiasGradient{tape.GradientOf(out), starts, tape.Sink(bias)});
  }
};

}  // namespace octet::ops
