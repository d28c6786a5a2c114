#pragma once

#include <cstring>

#include "kernels/ops/activation.h"
#include "kernels/ops/op.h"

namespace octet::ops {

// A GLU's input in E4M3, which an FP8 backward pass can read in its place, as DeepSeek-V3's does.
// In each row, a block of gates shares a scale with the values that they multiply.
struct GateUpCodes {
  static constexpr int kBlock = 64;

  // The power of two that multiplies a block's codes, the largest of which is then 128 to 256.
  OCTET_ANY_DEVICE static float ScaleFor(float amax) {
    constexpr uint32_t kTwice = 1 << 23;
    uint32_t bits = 0;
    memcpy(&bits, &amax, sizeof(bits));
    bits &= 0xff * kTwice;
    bits = bits > 8 * kTwice ? bits - 7 * kTwice : kTwice;
    memcpy(&amax, &bits, sizeof(bits));
    return amax;
  }

  constexpr explicit operator bool() const { return static_cast<bool>(codes); }

  Tensor codes;
  // FP32, and transposed: it has a row for each block.
  Tensor scales;
};

struct GluBackward {
  Tensor d_out;
  // Absent if `rounded` stands for it.
  Tensor gate_up;
  Operand d_gate_up;
  // May be absent: the forward result again, in FP8 at the scale that it had.
  Operand out;
  Activation activation = Activation::kSilu;
  GateUpCodes rounded;

  const char* name() const {
    return activation == Activation::kSilu ? "swiglu backward" : "geglu backward";
  }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(d_out, gate_up, rounded.codes, rounded.scales);
    visitor.Write(d_gate_up);
    visitor.Rewrite(out);
  }
};

// SwiGLU or GeGLU. A row of `gate_up` holds the gates, then the values that they multiply.
struct Glu {
  Tensor gate_up;
  Operand out;
  Activation activation = Activation::kSilu;
  // May be present if `out` is FP8. It is written, and `out` does not depend on it.
  GateUpCodes rounded;

  static bool is_cheap() { return true; }
  const char* name() const { return activation == Activation::kSilu ? "swiglu" : "geglu"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(gate_up);
    visitor.Write(out, rounded.codes, rounded.scales);
  }
  void Backward(Tape& tape) const {
    tape.Add(
        GluBackward{tape.GradientOf(out.values), gate_up, {tape.Fresh(gate_up)}, out, activation});
  }
};

}  // namespace octet::ops
