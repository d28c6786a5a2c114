#pragma once

#include "kernels/ops/glu.h"
#include "kernels/ops/linear.h"

// A GLU, or its backward, together with the GEMM that computes its input. A back end that runs both
// in one kernel spares that input's way through memory, and may leave its buffer undefined.

namespace octet::ops {

struct GemmThenGlu {
  Gemm gemm;
  Glu glu;
  // A later op reads the GEMM's result.
  bool keeps_gate_up = true;

  static const char* name() { return "GEMM and GLU"; }
};

struct GemmThenGluBackward {
  Gemm gemm;
  GluBackward glu;

  static const char* name() { return "GEMM and GLU backward"; }
};

// An epilogue takes about as long as moving so many bytes for each of the GLU's results.
inline Cost WithEpilogue(Cost cost, double bytes, int64_t width) {
  cost.bytes += bytes * width;
  return cost;
}

struct GluLinear {
  Linear linear;
  Operand out;
  Activation activation = Activation::kSilu;
  bool keeps_gate_up = true;
  GateUpCodes rounded;

  const char* name() const {
    return activation == Activation::kSilu ? "linear, swiglu" : "linear, geglu";
  }
  void Operands(OperandVisitor& visitor) {
    linear.Operands(visitor);
    visitor.Write(out, rounded.codes, rounded.scales);
  }
  Cost cost() const { return WithEpilogue(linear.cost(), 2, out.cols()); }
  void RunOn(Backend& backend) const {
    backend.Run(
        GemmThenGlu{linear.AsGemm(), {linear.out, out, activation, rounded}, keeps_gate_up});
  }
};

struct GluLinearBackward {
  LinearInputGradient linear;
  Tensor gate_up;
  Operand d_gate_up;
  // May be absent: the GLU's result again.
  Operand out;
  Activation activation = Activation::kSilu;
  GateUpCodes rounded;

  const char* name() const {
    return activation == Activation::kSilu ? "linear, swiglu backward" : "linear, geglu backward";
  }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(gate_up, rounded.codes, rounded.scales);
    linear.Operands(visitor);
    visitor.Write(d_gate_up);
    visitor.Rewrite(out);
  }
  Cost cost() const { return WithEpilogue(linear.cost(), 5, d_gate_up.cols() / 2); }
  void RunOn(Backend& backend) const {
    backend.Run(GemmThenGluBackward{
        linear.AsGemm(), {linear.d_x.tensor, gate_up, d_gate_up, out, activation, rounded}});
  }
};

}  // namespace octet::ops
