#pragma once

#include "kernels/ops/activation.h"
#include "kernels/ops/op.h"

// Gated DeltaNet's recurrence. Each value head has an FP32 state S of keys x values, which is zero
// at the start of a sample. With q and k scaled to length 1, each token does
//   S *= exp(-exp(a_log) * softplus(a + dt_bias))
//   S += k * (sigmoid(b) * (v - S^T k))^T
//   out = S^T q / sqrt(key_dim)

namespace octet::ops {

// Value heads that follow each other share a query and a key.
struct DeltaShape {
  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;

  constexpr int group() const { return value_heads / key_heads; }
  constexpr int64_t key_width() const { return int64_t{key_heads} * key_dim; }
  constexpr int64_t value_width() const { return int64_t{value_heads} * value_dim; }
  constexpr int64_t qkv_width() const { return 2 * key_width() + value_width(); }
};

// Added to the squared length of a query or a key.
inline constexpr float kDeltaNormEpsilon = 1e-6F;

// Of one token and head.
struct DeltaGates {
  OCTET_ANY_DEVICE static DeltaGates Of(float b, float a, float a_log, float dt_bias) {
    const float rate = -expf(a_log);
    const float x = a + dt_bias;
    const float softplus = fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
    return {rate * softplus, rate * Sigmoid(x), Sigmoid(b)};
  }

  float log_decay = 0;
  // Its derivative by a.
  float decay_slope = 0;
  float strength = 0;
};

struct DeltaRuleInputs {
  DeltaShape shape;
  Packing packing;
  Tensor qkv;
  // Each value head's b, and then each one's a.
  Tensor gates;
  Tensor a_log;
  Tensor dt_bias;

  void Operands(OperandVisitor& visitor) {
    visitor.Batch(packing);
    visitor.Read(qkv, gates, a_log, dt_bias);
  }
  // Of forward, which has three products with the state.
  double flops() const { return 6.0 * shape.key_dim * shape.value_width(); }
  // Forward's kernels take as long as moving so many would, on an H100 with heads of 128.
  double bytes() const { return 46.0 * shape.value_width(); }
};

struct DeltaRuleBackward {
  DeltaRuleInputs in;
  Tensor d_out;
  Tensor d_qkv;
  Tensor d_gates;
  // Either may be absent.
  GradientSink d_a_log;
  GradientSink d_dt_bias;

  static const char* name() { return "delta rule backward"; }
  void Operands(OperandVisitor& visitor) {
    in.Operands(visitor);
    visitor.Read(d_out);
    visitor.Write(d_qkv, d_gates, d_a_log, d_dt_bias);
  }
  Cost cost() const { return {.gemm_flops = 2 * in.flops(), .bytes = 3 * in.bytes()}; }
};

struct DeltaRule {
  DeltaRuleInputs in;
  Tensor out;

  static const char* name() { return "delta rule"; }
  void Operands(OperandVisitor& visitor) {
    in.Operands(visitor);
    visitor.Write(out);
  }
  Cost cost() const { return {.gemm_flops = in.flops(), .bytes = in.bytes()}; }
  void Limit(OpLimits& limits) const { limits.AllowDeltaRule(in.shape.value_heads); }
  void Backward(Tape& tape) const {
    tape.Add(DeltaRuleBackward{in, tape.GradientOf(out), tape.Fresh(in.qkv), tape.Fresh(in.gates),
                               tape.Sink(in.a_log), tape.Sink(in.dt_bias)});
  }
};

}  // namespace octet::ops
