#pragma once

#include "kernels/ops/op.h"

namespace octet::ops {

// Writes each layout of `out` that is present.
struct Cast {
  Tensor source;
  Operand out;
  // The op that wrote the source has measured it, so current scaling needs no pass for that.
  bool is_measured = false;

  static const char* name() { return "cast"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(source);
    visitor.Write(out);
  }
};

struct TransposeFp8 {
  Tensor source;
  Tensor out;

  static const char* name() { return "transpose"; }
};

}  // namespace octet::ops
