#pragma once

#include <array>

#include "kernels/ops/linear.h"
#include "kernels/ops/thin_gemms.h"

// The adapters of one Linear: out += scale * (x * A^T) * B^T. Its projections share the GEMM with
// A, whose rows are theirs one after another. Each has its own B, which is held as rank x outputs.
// A, B and the hidden values are never FP8. The time of these ops goes to moving wide activations,
// so the two that add to one move into the Linear's own GEMMs where they can.

namespace octet::ops {

inline void ReadWide(OperandVisitor& visitor, Operand& wide, int64_t rank) {
  rank <= kMostThinRank ? visitor.ReadValuesOrCodes(wide) : visitor.Read(wide.values);
}

// Of GEMMs that pass so many times over a wide activation.
inline Cost AdapterCost(const Tensor& wide, int64_t width, int64_t rank, int passes = 1) {
  return {.gemm_flops = 2.0 * wide.rows * width * rank,
          .bytes = 1.0 * passes * wide.rows * width * SizeOf(wide.dtype)};
}

struct LoraDownWeightGradient {
  Tensor d_hidden;
  Operand x;
  GradientSink d_a;

  static const char* name() { return "lora A weight gradient"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(d_hidden);
    ReadWide(visitor, x, d_hidden.cols);
    visitor.Write(d_a);
  }
  Cost cost() const { return AdapterCost(x.values, x.cols(), d_hidden.cols); }
  void RunOn(Backend& backend) const {
    backend.Run(ThinGemms{.wide = FactorOf(x, Axis::kColumns), .thin = d_hidden, .sum = d_a});
  }
};

struct LoraDownInputGradient {
  Tensor d_hidden;
  Tensor a;
  GradientSink d_x;

  static const char* name() { return "lora A input gradient"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(d_hidden, a);
    visitor.Write(d_x);
  }
  Cost cost() const { return AdapterCost(d_x.tensor, a.cols, a.rows, d_x.accumulate ? 2 : 1); }
  LowRank term() const { return {d_hidden, {{{a, {0, a.rows}, {0, a.cols}}}}}; }
  void RunOn(Backend& backend) const {
    backend.Run(Gemm{.left = {d_hidden},
                     .right = {a, true},
                     .addend = AddendOf(d_x),
                     .out = d_x.tensor,
                     .role = GemmRole::kInputGradient,
                     .label = kAdapterLabel});
  }
};

// hidden = x * a^T
struct LoraDown {
  Operand x;
  Tensor a;
  Tensor hidden;

  static const char* name() { return "lora A"; }
  void Operands(OperandVisitor& visitor) {
    ReadWide(visitor, x, hidden.cols);
    visitor.Read(a);
    visitor.Write(hidden);
  }
  Cost cost() const { return AdapterCost(x.values, a.cols, a.rows); }
  void Limit(OpLimits& limits) const { limits.AllowThinGemms(a.cols, a.rows); }
  void RunOn(Backend& backend) const {
    backend.Run(ThinGemms{.wide = FactorOf(x, Axis::kColumns), .weight = a, .projected = hidden});
  }
  void Backward(Tape& tape) const {
    const Tensor d_hidden = tape.GradientOf(hidden);
    if (tape.Needs(x.values)) tape.Add(LoraDownInputGradient{d_hidden, a, tape.Sink(x.values)});
    tape.Add(LoraDownWeightGradient{d_hidden, x, tape.Sink(a)});
  }
};

struct LoraUpBackward {
  Operand d_out;
  LowRank term;
  Tensor d_hidden;
  std::array<GradientSink, 3> d_b;

  static const char* name() { return "lora B backward"; }
  int64_t rank() const { return term.parts[0].hidden.count; }
  void Operands(OperandVisitor& visitor) {
    ReadWide(visitor, d_out, rank());
    term.Operands(visitor);
    visitor.Write(d_hidden, d_b[0], d_b[1], d_b[2]);
  }
  Cost cost() const { return AdapterCost(d_out.values, term.width(), 2 * rank()); }
  void Limit(OpLimits& limits) const {
    for (const LowRank::Part& part : term.parts) limits.AllowThinGemms(part.out.count, rank());
  }
  void RunOn(Backend& backend) const {
    for (size_t i = 0; i < term.parts.size() && term.parts[i].b; ++i) {
      const auto& [b, hidden_columns, out_columns] = term.parts[i];
      backend.Run(ThinGemms{{d_out.values, false, d_out.scale, out_columns},
                            term.scale,
                            hidden_columns,
                            b,
                            d_hidden,
                            term.hidden,
                            d_b[i]});
    }
  }
};

// out += term
struct LoraUp {
  LowRank term;
  Tensor out;

  static const char* name() { return "lora B"; }
  void Operands(OperandVisitor& visitor) {
    term.Operands(visitor);
    visitor.Add(out);
  }
  Cost cost() const { return AdapterCost(out, term.width(), term.parts[0].hidden.count, 2); }
  void RunOn(Backend& backend) const {
    for (const Gemm& gemm : GemmsThatAdd(term, out)) backend.Run(gemm);
  }
  void Backward(Tape& tape) const {
    LoraUpBackward backward = {{tape.GradientOf(out)}, term, tape.Fresh(term.hidden)};
    for (size_t i = 0; i < term.parts.size(); ++i) backward.d_b[i] = tape.Sink(term.parts[i].b);
    tape.Add(backward);
  }
};

}  // namespace octet::ops
