#pragma once

#include "kernels/ops/op.h"

// Gates on the result of attention or of a recurrence.

namespace octet::ops {

struct SigmoidGateBackward {
  Tensor x;
  Tensor gates;
  Tensor d_out;
  Tensor d_x;
  Tensor d_gates;

  static const char* name() { return "gate backward"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(x, gates, d_out);
    visitor.Write(d_x, d_gates);
  }
};

// out = x * sigmoid(gates)
struct SigmoidGate {
  Tensor x;
  Tensor gates;
  Operand out;

  static bool is_cheap() { return true; }
  static const char* name() { return "gate"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(x, gates);
    visitor.Write(out);
  }
  void Backward(Tape& tape) const {
    tape.Add(SigmoidGateBackward{x, gates, tape.GradientOf(out.values), tape.Fresh(x),
                                 tape.Fresh(gates)});
  }
};

struct GatedNormBackward {
  Tensor x;
  Tensor weight;
  float epsilon = 0;
  Tensor gates;
  Tensor d_out;
  Tensor d_x;
  Tensor d_gates;
  GradientSink d_weight;  // may be absent

  static const char* name() { return "gated norm backward"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(x, weight, gates, d_out);
    visitor.Write(d_x, d_gates, d_weight);
  }
  void Limit(OpLimits& limits) const { limits.AllowNorm(weight.size()); }
};

// The RMS norm of each head, which is as wide as `weight`, times SiLU(gates).
struct GatedNorm {
  Tensor x;
  Tensor weight;
  float epsilon = 0;
  Tensor gates;
  Operand out;

  static bool is_cheap() { return true; }
  static const char* name() { return "gated norm"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(x, weight, gates);
    visitor.Write(out);
  }
  void Backward(Tape& tape) const {
    tape.Add(GatedNormBackward{x, weight, epsilon, gates, tape.GradientOf(out.values),
                               tape.Fresh(x), tape.Fresh(gates), tape.Sink(weight)});
  }
};

// The inverse of SplitGates.
struct JoinGates {
  Tensor qkv;
  Tensor gates;
  int head_dim = 0;
  Tensor joint;

  static const char* name() { return "concat"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(qkv, gates);
    visitor.Write(joint);
  }
};

// `joint` has queries, keys and values, with each query head followed by as many gates.
struct SplitGates {
  Tensor joint;
  int head_dim = 0;
  Tensor qkv;
  Tensor gates;

  static bool is_cheap() { return true; }
  static const char* name() { return "split"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(joint);
    visitor.Write(qkv, gates);
  }
  void Backward(Tape& tape) const {
    tape.Add(JoinGates{tape.GradientOf(qkv), tape.GradientOf(gates), head_dim, tape.Fresh(joint)});
  }
};

}  // namespace octet::ops
