#pragma once

#include "kernels/device/random.h"
#include "kernels/ops/elementwise.h"

namespace octet::ops {

// Zeroes a share of the values, and scales the others so that the mean stays. It leaves the rows
// that have no noise as they are, which in evaluation are all.
struct DropoutMask {
  // As AddNoise's. Only the keys count.
  Tensor noise;
  float probability = 0;
  // Tells this mask from those of the other ops.
  uint64_t place = 0;
  // Where the values start in a wider activation that several ranks share.
  int64_t first_col = 0;

  struct Row {
    OCTET_ANY_DEVICE float FactorAt(int64_t col) const {
      return RandomUniform(key, col) < threshold ? 0 : factor;
    }

    uint64_t key = 0;
    float threshold = -1;
    float factor = 1;
  };

  OCTET_ANY_DEVICE Row RowAt(int64_t row) const {
    if (row >= noise.rows) return {};
    return {KeyFrom(RandomBits(~noise.as<RowNoise>()[row].key, place), first_col),
            2 * probability - 1, 1 / (1 - probability)};
  }
};

struct DropoutBackward {
  DropoutMask mask;
  Tensor d_out;
  Operand d_x;
  GradientSink d_bias;  // may be absent

  static const char* name() { return "dropout backward"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(d_out, mask.noise);
    visitor.Write(d_x, d_bias);
  }
  void Limit(OpLimits& limits) const {
    if (d_bias.tensor) limits.AllowBias(d_out.cols);
  }
};

// out = addend + mask * (x + input_bias), where only the first `tokens` rows get the bias.
struct Dropout {
  DropoutMask mask;
  Tensor x;
  Tensor out;
  // Either may be absent.
  Tensor input_bias;
  Tensor addend;
  int64_t tokens = 0;

  // With an addend, running it again would save two tensors in place of one.
  bool is_cheap() const { return !addend; }
  static const char* name() { return "dropout"; }
  void Operands(OperandVisitor& visitor) {
    visitor.LiveRows(tokens, x);
    visitor.Read(x, mask.noise, input_bias, addend);
    visitor.Write(out);
  }
  void Backward(Tape& tape) const {
    if (tape.Needs(x) || tape.Needs(input_bias))
      tape.Add(DropoutBackward{mask, tape.GradientOf(out), {tape.Fresh(x)}, tape.Sink(input_bias)});
    tape.PassOn(out, addend);
  }
};

}  // namespace octet::ops
