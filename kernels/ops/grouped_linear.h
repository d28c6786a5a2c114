#pragma once

#include "kernels/ops/expert_shape.h"
#include "kernels/ops/grouped_gemm.h"
#include "kernels/ops/linear.h"

// A Linear for each expert, on its own routed rows. The experts' weights are one matrix, each
// outputs x inputs below the last, and in FP8 they share one scale.

namespace octet::ops {

inline Cost GroupedCost(const Operand& activation, const ExpertShape& experts, int64_t all_outputs,
                        int64_t inputs) {
  Cost cost = GemmCost(activation, all_outputs / experts.count, inputs);
  cost.gemm_flops *= experts.per_token;
  return cost;
}

struct GroupedLinearInputGradient {
  Operand d_out;
  Operand weight;
  Tensor starts;
  ExpertShape experts;
  Tensor d_x;

  static const char* name() { return "experts input gradient"; }
  void Operands(OperandVisitor& visitor) {
    visitor.ReadFactor(d_out, Axis::kColumns);
    visitor.ReadFactor(weight, Axis::kRows);
    visitor.Read(starts);
    visitor.Write(d_x);
  }
  Cost cost() const { return GroupedCost(d_out, experts, weight.rows(), weight.cols()); }
  void RunOn(Backend& backend) const {
    backend.Run(GroupedGemm{{FactorOf(d_out, Axis::kColumns), FactorOf(weight, Axis::kRows),
                             Tensor(), d_x, GemmRole::kInputGradient},
                            starts});
  }
};

struct GroupedLinearWeightGradient {
  Operand d_out;
  Operand x;
  Tensor starts;
  ExpertShape experts;
  GradientSink d_weight;

  static const char* name() { return "experts weight gradient"; }
  void Operands(OperandVisitor& visitor) {
    visitor.ReadFactor(d_out, Axis::kRows);
    visitor.ReadFactor(x, Axis::kRows);
    visitor.Read(starts);
    visitor.Write(d_weight);
  }
  Cost cost() const { return GroupedCost(d_out, experts, d_weight.tensor.rows, x.cols()); }
  void RunOn(Backend& backend) const {
    backend.Run(GroupedGemm{{FactorOf(d_out, Axis::kRows), FactorOf(x, Axis::kRows),
                             AddendOf(d_weight), d_weight.tensor, GemmRole::kWeightGradient},
                            starts});
  }
};

struct GroupedLinear {
  Operand x;
  Operand weight;
  Tensor starts;
  ExpertShape experts;
  Tensor out;

  static const char* name() { return "experts"; }
  void Operands(OperandVisitor& visitor) {
    visitor.ReadFactor(x, Axis::kColumns);
    visitor.ReadFactor(weight, Axis::kColumns);
    visitor.Read(starts);
    visitor.Write(out);
  }
  Cost cost() const { return GroupedCost(x, experts, weight.rows(), weight.cols()); }
  void RunOn(Backend& backend) const {
    backend.Run(GroupedGemm{
        {FactorOf(x, Axis::kColumns), FactorOf(weight, Axis::kColumns), Tensor(), out}, starts});
  }
  void Backward(Tape& tape) const {
    const Operand d_out = {tape.GradientOf(out)};
    if (tape.Needs(weight.values))
      tape.Add(GroupedLinearWeightGradient{d_out, x, starts, experts, tape.Sink(weight.values)});
    if (tape.Needs(x.values))
      tape.Add(GroupedLinearInputGradient{d_out, weight, starts, experts, tape.Fresh(x.values)});
  }
};

}  // namespace octet::ops
