#pragma once

#include "kernels/ops/op.h"

namespace octet::ops {

struct Add {
  Tensor left;
  Tensor right;
  Tensor out;  // may be `left`

  static const char* name() { return "add"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(left, right);
    visitor.Write(out);
  }
  void Backward(Tape& tape) const {
    tape.PassOn(out, left);
    tape.PassOn(out, right);
  }
};

// The factor is first rounded to the format of `x`, as transformers rounds such constants.
struct Scale {
  Tensor x;
  float factor = 1;
  Tensor out;

  static const char* name() { return "scale"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(x);
    visitor.Write(out);
  }
  void Backward(Tape& tape) const { tape.Add(Scale{tape.GradientOf(out), factor, tape.Fresh(x)}); }

  float RoundedFactor() const {
    float code = 0;
    float rounded = 0;
    Encode(&factor, 1, x.dtype, &code);
    Decode(x.dtype, &code, 1, &rounded);
    return rounded;
  }
};

// The noise of one row: uniform within `bound` of zero, from the stream that `key` names.
struct RowNoise {
  uint64_t key = 0;
  float bound = 0;
};

struct AddNoise {
  // A RowNoise for each of the first rows of `out`. It may have no rows.
  Tensor noise;
  Tensor out;

  static const char* name() { return "embedding"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(noise);
    visitor.Add(out);
  }
};

struct BiasGradient {
  Tensor d_out;
  GradientSink d_bias;

  static const char* name() { return "bias"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(d_out);
    visitor.Write(d_bias);
  }
  void Limit(OpLimits& limits) const { limits.AllowBias(d_out.cols); }
};

// Adds to the first `tokens` rows of `out`.
struct AddBias {
  Tensor bias;
  Tensor out;
  int64_t tokens = 0;

  static const char* name() { return "bias"; }
  void Operands(OperandVisitor& visitor) {
    visitor.LiveRows(tokens, out);
    visitor.Read(bias);
    visitor.Add(out);
  }
  void Backward(Tape& tape) const { tape.Add(BiasGradient{tape.GradientOf(out), tape.Sink(bias)}); }
};

}  // namespace octet::ops
