#pragma once

#include <algorithm>

#include "kernels/ops/gemm.h"

// The three GEMMs of a linear layer whose weight is outputs x inputs.

namespace octet::ops {

inline Factor FactorOf(const Operand& operand, Axis summed) {
  if (summed == Axis::kColumns) return {operand.values, false, operand.scale};
  if (IsFp8(operand.dtype())) return {operand.transposed, false, operand.scale};
  return {operand.values, true};
}

inline Tensor AddendOf(const GradientSink& sink) {
  return sink.accumulate ? sink.tensor : Tensor{};
}

inline Cost GemmCost(const Operand& activation, int64_t outputs, int64_t inputs,
                     const LowRank& low_rank = {}) {
  return {.gemm_flops = 2.0 * activation.rows() * outputs * inputs + low_rank.flops(),
          .fp8 = IsFp8(activation.dtype()),
          .gemm_width = std::min(outputs, inputs)};
}

// d_x = d_out * weight + low_rank
struct LinearInputGradient {
  Operand d_out;
  Operand weight;
  GradientSink d_x;
  LowRank low_rank;

  static const char* name() { return "linear input gradient"; }
  void Operands(OperandVisitor& visitor) {
    visitor.ReadFactor(d_out, Axis::kColumns);
    visitor.ReadFactor(weight, Axis::kRows);
    low_rank.Operands(visitor);
    visitor.Write(d_x);
  }
  Cost cost() const { return GemmCost(d_out, weight.rows(), weight.cols(), low_rank); }
  Gemm AsGemm() const {
    return {.left = FactorOf(d_out, Axis::kColumns),
            .right = FactorOf(weight, Axis::kRows),
            .addend = AddendOf(d_x),
            .out = d_x.tensor,
            .role = GemmRole::kInputGradient,
            .low_rank = low_rank};
  }
  void RunOn(Backend& backend) const { backend.Run(AsGemm()); }
};

// d_weight = d_out^T * x
struct LinearWeightGradient {
  Operand d_out;
  Operand x;
  GradientSink d_weight;

  static const char* name() { return "linear weight gradient"; }
  void Operands(OperandVisitor& visitor) {
    visitor.ReadFactor(d_out, Axis::kRows);
    visitor.ReadFactor(x, Axis::kRows);
    visitor.Write(d_weight);
  }
  Cost cost() const { return GemmCost(d_out, d_out.cols(), x.cols()); }
  void RunOn(Backend& backend) const {
    backend.Run(Gemm{FactorOf(d_out, Axis::kRows), FactorOf(x, Axis::kRows), AddendOf(d_weight),
                     d_weight.tensor, GemmRole::kWeightGradient});
  }
};

// out = addend + x * weight^T + low_rank
struct Linear {
  Operand x;
  Operand weight;
  Tensor out;
  Tensor addend;  // may be absent
  // Absent until backward has been derived.
  LowRank low_rank;

  static const char* name() { return "linear"; }
  void Operands(OperandVisitor& visitor) {
    visitor.ReadFactor(x, Axis::kColumns);
    visitor.ReadFactor(weight, Axis::kColumns);
    visitor.Read(addend);
    low_rank.Operands(visitor);
    visitor.Write(out);
  }
  Cost cost() const { return GemmCost(x, weight.rows(), weight.cols(), low_rank); }
  Gemm AsGemm() const {
    return {.left = FactorOf(x, Axis::kColumns),
            .right = FactorOf(weight, Axis::kColumns),
            .addend = addend,
            .out = out,
            .low_rank = low_rank};
  }
  void RunOn(Backend& backend) const { backend.Run(AsGemm()); }
  // The weight's gradient comes first, so that its reduction starts early.
  void Backward(Tape& tape) const {
    const Operand d_out = {tape.GradientOf(out)};
    if (tape.Needs(weight.values))
      tape.Add(LinearWeightGradient{d_out, x, tape.Sink(weight.values)});
    if (tape.Needs(x.values)) tape.Add(LinearInputGradient{d_out, weight, tape.Sink(x.values)});
    tape.PassOn(out, addend);
  }
};

}  // namespace octet::ops
