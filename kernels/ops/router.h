#pragma once

#include "kernels/ops/expert_shape.h"
#include "kernels/ops/op.h"

// A router chooses each token's experts. Its weight, logits and probabilities are always FP32.
//
// A sample's balancing loss is transformers' for that sample alone. With n its tokens times the
// layers that have a router, it is the number of experts times the sum over the experts of
// (choices / n) * (sum of probabilities / n). Each sample counts as often as it has targets.

namespace octet::ops {

struct RouterSettings {
  ExpertShape experts;
  // Scales the weights of a token's experts so that they add up to 1.
  bool normalize = true;
  // Of the balancing loss, in the gradient.
  float balance_weight = 0;
};

// A sample's term of the summed balancing loss is this times the sum over the experts of its
// choices times its probabilities. `choices` is their number over all experts and layers.
OCTET_ANY_DEVICE double BalanceFactor(const ExpertShape& experts, int targets, double choices) {
  const double routed = choices / experts.per_token;
  return targets == 0 ? 0 : 1.0 * targets * experts.count / (routed * routed);
}

struct RouteBackward {
  Tensor d_weights;
  Tensor x;
  Tensor router;
  Tensor probabilities;
  Tensor choices;
  // Either may be absent.
  GradientSink d_x;
  GradientSink d_router;
  RouterSettings settings;
  Packing packing;
  RoutingSums sums;
  LossSink loss;
  GradientSink d_bias;  // may be absent

  static const char* name() { return "router backward"; }
  void Operands(OperandVisitor& visitor) {
    visitor.OwnBatch(packing);
    visitor.Routing(sums);
    visitor.Loss(loss);
    visitor.Read(d_weights, x, router, probabilities, choices);
    visitor.Write(d_x, d_router, d_bias);
  }
  Cost cost() const {
    const int gemms = (d_x.tensor ? 1 : 0) + (d_router.tensor ? 1 : 0);
    return {.gemm_flops = 2.0 * gemms * router.size(), .bytes = 1.0 * gemms * x.bytes()};
  }
};

// probabilities = softmax(x * router^T + bias). A row's `choices` are its likeliest experts, of
// equal ones the first, and `weights` are their probabilities. Padding chooses -1.
struct Route {
  Tensor x;
  Tensor router;
  Tensor probabilities;
  Tensor choices;
  Tensor weights;
  RouterSettings settings;
  int64_t tokens = 0;
  Tensor bias;  // may be absent

  static const char* name() { return "router"; }
  void Operands(OperandVisitor& visitor) {
    visitor.LiveRows(tokens, x);
    visitor.Read(x, router, bias);
    visitor.Write(probabilities, choices, weights);
  }
  Cost cost() const { return {.gemm_flops = 2.0 * router.size(), .bytes = 1.0 * x.bytes()}; }
  void Limit(OpLimits& limits) const {
    limits.experts = settings.experts.count;
    limits.router_width = x.cols;
  }
  void Backward(Tape& tape) const {
    const GradientSink d_x = tape.Needs(x) ? tape.Sink(x) : GradientSink{};
    RouteBackward backward = {
        tape.GradientOf(weights), x,       router, probabilities, choices, d_x,
        tape.Sink(router),        settings};
    backward.d_bias = tape.Sink(bias);
    tape.Add(backward);
  }
};

// Adds a router's results to the sums. It is apart from Route, so that recompute does not count
// them twice. A sample without targets is not counted.
struct CountRouting {
  Tensor probabilities;
  Tensor choices;
  // Its place among the model's routers. The first starts the samples' sums at zero.
  int router = 0;
  Packing packing;
  RoutingSums sums;

  static const char* name() { return "router statistics"; }
  void Operands(OperandVisitor& visitor) {
    visitor.OwnBatch(packing);
    visitor.Routing(sums);
    visitor.Read(probabilities, choices);
  }
  void Limit(OpLimits& limits) const { limits.routers = std::max(limits.routers, router + 1); }
};

// Adds the samples' balancing losses to their sum, after the last router.
struct BalanceLoss {
  ExpertShape experts;
  RoutingSums sums;

  static const char* name() { return "balancing loss"; }
  void Operands(OperandVisitor& visitor) { visitor.Routing(sums); }
};

}  // namespace octet::ops
