#pragma once

#include "kernels/ops/op.h"

namespace octet::ops {

struct CausalConvBackward {
  Packing packing;
  Tensor x;
  Tensor filters;
  Tensor d_out;
  Tensor d_x;
  GradientSink d_filters;  // may be absent

  static const char* name() { return "convolution backward"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Batch(packing);
    visitor.Read(x, filters, d_out);
    visitor.Write(d_x, d_filters);
  }
  void Limit(OpLimits& limits) const { limits.AllowBias(filters.size()); }
};

// SiLU of each column's own filter over the last few tokens of the sample. `filters` is FP32, with
// a run for each column, whose last value is for the token itself.
struct CausalConv {
  Packing packing;
  Tensor x;
  Tensor filters;
  Tensor out;

  static bool is_cheap() { return true; }
  static const char* name() { return "convolution"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Batch(packing);
    visitor.Read(x, filters);
    visitor.Write(out);
  }
  void Backward(Tape& tape) const {
    tape.Add(CausalConvBackward{packing, x, filters, tape.GradientOf(out), tape.Fresh(x),
                                tape.Sink(filters)});
  }
};

}  // namespace octet::ops
