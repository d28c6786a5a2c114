#pragma once

#include <cmath>

#include "kernels/ops/activation.h"
#include "kernels/ops/op.h"

// gpt-oss's gate. A row of `gate_up` holds pairs of a gate and the value that it multiplies.

namespace octet::ops {

inline constexpr float kGluLimit = 7;

struct ClampedPair {
  static constexpr float kSlope = 1.702F;

  // The comparisons let a NaN through.
  OCTET_ANY_DEVICE static ClampedPair Of(float gate, float up) {
    const float capped = gate > kGluLimit ? kGluLimit : gate;
    const float factor = 1 + (fabsf(up) > kGluLimit ? copysignf(kGluLimit, up) : up);
    const float sigmoid = Sigmoid(kSlope * capped);
    const float activated = capped * sigmoid;
    return {factor * activated,
            gate > kGluLimit ? 0 : factor * (sigmoid + kSlope * activated * (1 - sigmoid)),
            fabsf(up) > kGluLimit ? 0 : activated};
  }

  float result;
  // Its derivatives.
  float by_gate;
  float by_up;
};

struct ClampedGluBackward {
  Tensor d_out;
  Tensor gate_up;
  Operand d_gate_up;

  static const char* name() { return "clamped swiglu backward"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(d_out, gate_up);
    visitor.Write(d_gate_up);
  }
};

struct ClampedGlu {
  Tensor gate_up;
  Operand out;

  static bool is_cheap() { return true; }
  static const char* name() { return "clamped swiglu"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(gate_up);
    visitor.Write(out);
  }
  void Backward(Tape& tape) const {
    tape.Add(ClampedGluBackward{tape.GradientOf(out.values), gate_up, {tape.Fresh(gate_up)}});
  }
};

}  // namespace octet::ops
