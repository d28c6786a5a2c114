#pragma once

#include "kernels/ops/op.h"

// Takes tokens to their experts and back. The routed rows hold a copy of each token for each of its
// experts: expert after expert, in the order of the tokens, and with rows of zeros as padding.

namespace octet::ops {

struct Permutation {
  // For each choice of each token, its routed row, or -1.
  Tensor rows;
  // The inverse: for each routed row, its place in `rows`, or -1.
  Tensor sources;
  // One row with each expert's first routed row, and the end of the last's. They are multiples of
  // ExpertShape::kRowMultiple.
  Tensor starts;
};

struct SortByExpert {
  Tensor choices;
  Permutation permutation;
  // The permutation is for the experts from this one on, and leaves out the choices of all others.
  int first_expert = 0;

  static const char* name() { return "sort by expert"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(choices);
    visitor.Write(permutation.rows, permutation.sources, permutation.starts);
  }
};

struct UnpermuteBackward {
  Tensor d_out;
  Tensor weights;
  Tensor sources;
  // May be absent.
  Operand d_routed;
  // These are absent if the weights need no gradient.
  Tensor routed;
  Tensor rows;
  Tensor d_weights;

  static const char* name() { return "unpermute backward"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(d_out, weights, sources, routed, rows);
    if (d_routed) visitor.Write(d_routed);
    visitor.Write(d_weights);
  }
};

// out = addend + the sum of a token's routed rows, each times its weight
struct Unpermute {
  Tensor routed;
  Tensor rows;
  // Absent: all are 1.
  Tensor weights;
  Tensor out;
  Tensor sources;  // for backward
  Tensor addend;   // may be absent

  static const char* name() { return "unpermute"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(routed, rows, weights, addend);
    visitor.Write(out);
  }
  void Backward(Tape& tape) const {
    UnpermuteBackward backward = {tape.GradientOf(out), weights, sources};
    if (tape.Needs(routed)) backward.d_routed = {tape.Fresh(routed)};
    if (tape.Needs(weights)) {
      backward.routed = routed;
      backward.rows = rows;
      backward.d_weights = tape.Fresh(weights);
    }
    if (backward.d_routed || backward.d_weights) tape.Add(backward);
    tape.PassOn(out, addend);
  }
};

struct Permute {
  Tensor x;
  Tensor sources;
  int per_token = 0;
  Operand routed;
  Tensor rows;  // for backward

  static bool is_cheap() { return true; }
  static const char* name() { return "permute"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(x, sources);
    visitor.Write(routed);
  }
  void Backward(Tape& tape) const {
    tape.Add(Unpermute{tape.GradientOf(routed.values), rows, {}, tape.Fresh(x)});
  }
};

}  // namespace octet::ops
