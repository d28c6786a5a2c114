#include "worker/nn/moe.h"

#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/ops/clamped_glu.h"
#include "kernels/ops/expert_bias.h"
#include "kernels/ops/glu.h"
#include "kernels/ops/grouped_linear.h"
#include "kernels/ops/permute.h"
#include "kernels/ops/router.h"
#include "worker/nn/linear.h"

namespace octet::nn {
namespace {

struct Router {
  std::string name;
  ops::ExpertShape experts;
  bool normalize = true;
  bool has_bias = false;
};

ops::Route Route(const Router& router, const Value& x) {
  Graph& graph = *x.graph;
  const auto [experts, per_token] = router.experts;
  const ParameterPart weight = {router.name + ".weight", {experts, x.width()}};
  ops::Route route = {
      x.tensor,
      graph.AddParameter({ParameterKind::kSmallMatrix, experts, x.width(), {weight}}),
      x.New(experts, DType::kF32).tensor,
      x.New(per_token, DType::kI32).tensor,
      x.New(per_token, DType::kF32).tensor,
      {router.experts, router.normalize, graph.options.balance_weight}};
  if (router.has_bias) route.bias = ZeroVector(graph, router.name + ".bias", {experts});
  graph.Add(route);
  graph.Add(ops::CountRouting{route.probabilities, route.choices,
                              static_cast<int>(graph.expert_layers.size())});
  graph.expert_layers.push_back(graph.layer);
  return route;
}

// Takes the tokens to their experts and back. `experts` computes on the routed rows.
Value Mixture(const Router& router, const Value& x,
              const std::function<Value(const Value&, const ops::Permutation&)>& experts) {
  Graph& graph = *x.graph;
  graph.forward.experts = router.experts;
  const auto [count, per_token] = router.experts;
  const ops::Route route = Route(router, x);
  const ops::Permutation order = {
      graph.NewActivation(per_token, RowKind::kTokens, DType::kI32),
      graph.NewActivation(1, RowKind::kRouted, DType::kI32),
      graph.NewActivation(count + 1, RowKind::kMicroBatch, DType::kI32)};
  graph.Add(ops::SortByExpert{route.choices, order});
  const Value routed = {&graph, graph.NewActivation(x.width(), RowKind::kRouted)};
  graph.Add(ops::Permute{x.tensor, order.sources, per_token, {routed.tensor}, order.rows});
  const Value results = experts(routed, order);
  const Value out = x.New(x.width());
  graph.Add(ops::Unpermute{results.tensor, order.rows, route.weights, out.tensor, order.sources});
  return out;
}

// `parts` are the experts' weights, one after another.
Value GroupedLinear(std::vector<ParameterPart> parts, const Value& x, const Tensor& starts,
                    const std::string& role) {
  Graph& graph = *x.graph;
  const ops::ExpertShape& experts = graph.forward.experts;
  Parameter weight = {
      .cols = x.width(), .parts = std::move(parts), .role = role, .of_experts = true};
  for (ParameterPart& part : weight.parts) {
    part.offset = weight.size();
    weight.rows += part.size() / weight.cols;
  }
  const std::string& first = weight.parts.front().name;
  weight.may_be_quantized = graph.MayQuantize(first.substr(0, first.rfind('.')));
  const Value out = x.New(weight.rows / experts.count);
  graph.Add(ops::GroupedLinear{
      {x.tensor}, {graph.AddParameter(std::move(weight))}, starts, experts, out.tensor});
  return out;
}

// Each expert's projections of its own rows of `x`, side by side.
Value ExpertLinear(const std::string& name, const std::vector<Projection>& projections,
                   const Value& x, const Tensor& starts, const std::string& role) {
  std::vector<ParameterPart> parts;
  for (int expert = 0; expert < x.graph->forward.experts.count; ++expert) {
    for (const auto& [projection, outputs] : projections) {
      parts.push_back(
          {absl::StrCat(name, ".", expert, ".", projection, ".weight"), {outputs, x.width()}});
    }
  }
  return GroupedLinear(std::move(parts), x, starts, role);
}

// The same with a bias, from one tensor of experts x inputs x outputs.
Value FusedExpertLinear(const Projection& projection, const Value& x, const ops::Permutation& order,
                        const std::string& role) {
  Graph& graph = *x.graph;
  const auto& [name, outputs] = projection;
  const int64_t count = graph.forward.experts.count;
  const Value out = GroupedLinear({{name, {count, outputs, x.width()}, 0, /*transposed=*/true}}, x,
                                  order.starts, role);
  graph.Add(ops::AddExpertBias{ZeroVector(graph, name + "_bias", {count, outputs}), order.sources,
                               order.starts, out.tensor});
  return out;
}

}  // namespace

Value Moe(const std::string& name, const Value& x, const MoeOptions& options) {
  const std::string experts = name + ".experts";
  const int64_t width = options.intermediate_size;
  const auto mlp = [&](const Value& routed, const ops::Permutation& order) {
    const Value gate_up = ExpertLinear(experts, {{options.gate, width}, {options.up, width}},
                                       routed, order.starts, "experts_gate_up");
    const Value gated = routed.New(width);
    x.graph->Add(ops::Glu{gate_up.tensor, {gated.tensor}, options.activation});
    return ExpertLinear(experts, {{options.down, x.width()}}, gated, order.starts, "experts_down");
  };
  return Mixture({name + ".gate", options.experts, options.normalize}, x, mlp);
}

Value ClampedMoe(const std::string& name, const Value& x, const ops::ExpertShape& experts,
                 int64_t intermediate_size) {
  const auto mlp = [&](const Value& routed, const ops::Permutation& order) {
    const Value gate_up = FusedExpertLinear({name + ".experts.gate_up_proj", 2 * intermediate_size},
                                            routed, order, "experts_gate_up");
    const Value gated = routed.New(intermediate_size);
    x.graph->Add(ops::ClampedGlu{gate_up.tensor, {gated.tensor}});
    return FusedExpertLinear({name + ".experts.down_proj", x.width()}, gated, order,
                             "experts_down");
  };
  return Mixture({.name = name + ".router", .experts = experts, .has_bias = true}, x, mlp);
}

void AddBalanceLoss(Graph& graph) {
  if (graph.forward.experts) graph.Add(ops::BalanceLoss{graph.forward.experts});
}

}  // namespace octet::nn
