#pragma once

#include <cmath>

#include "kernels/ops/op.h"

// A sink is one more score in each softmax of its head, with no value to go with it. So it scales
// the head's result down, and attention's own backward holds for the changed result and sums.

namespace octet::ops {

struct SinksGradient {
  Tensor sinks;
  Tensor out;
  Tensor log_sum_exp;
  Tensor d_out;
  GradientSink d_sinks;
  int64_t tokens = 0;

  static const char* name() { return "attention sinks backward"; }
  void Operands(OperandVisitor& visitor) {
    visitor.LiveRows(tokens, out);
    visitor.Read(sinks, out, log_sum_exp, d_out);
    visitor.Write(d_sinks);
  }
};

// Changes the two results of an Attention with `sums_by_row`.
struct AddSinks {
  Tensor sinks;
  Tensor out;
  Tensor log_sum_exp;
  int64_t tokens = 0;

  static const char* name() { return "attention sinks"; }
  void Operands(OperandVisitor& visitor) {
    visitor.LiveRows(tokens, out);
    visitor.Read(sinks);
    visitor.Add(out);
    visitor.Add(log_sum_exp);
  }
  void Backward(Tape& tape) const {
    tape.Add(SinksGradient{sinks, out, log_sum_exp, tape.GradientOf(out), tape.Sink(sinks)});
  }
};

// log(exp(a) + exp(b))
OCTET_ANY_DEVICE float LogAddExp(float a, float b) {
  return fmaxf(a, b) + log1pf(expf(-fabsf(a - b)));
}

}  // namespace octet::ops
