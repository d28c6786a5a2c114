#include "worker/nn/gated.h"

#include "kernels/ops/causal_conv.h"
#include "kernels/ops/gates.h"
#include "kernels/ops/token_gate.h"
#include "worker/nn/linear.h"
#include "worker/nn/lora.h"

namespace octet::nn {
namespace {

Value CausalConv(const std::string& name, const Value& x, int64_t taps) {
  const ParameterPart part = {name + ".weight", {x.width(), 1, taps}};
  const Tensor filters =
      x.graph->AddParameter({ParameterKind::kSmallMatrix, x.width(), taps, {part}});
  const Value out = x.New(x.width());
  x.graph->Add(ops::CausalConv{{}, x.tensor, filters, out.tensor});
  return out;
}

Value SigmoidGate(const Value& x, const Value& gates) {
  const Value out = x.New(x.width());
  x.graph->Add(ops::SigmoidGate{x.tensor, gates.tensor, {out.tensor}});
  return out;
}

}  // namespace

Value TokenGate(const std::string& name, const Value& x, const Value& input) {
  const ParameterPart part = {name + ".weight", {1, x.width()}};
  Graph& graph = *x.graph;
  const Tensor weight = graph.AddParameter({.kind = ParameterKind::kSmallMatrix,
                                            .rows = 1,
                                            .cols = x.width(),
                                            .parts = {part},
                                            .is_gate = true});
  const Value out = x.New(x.width());
  graph.Add(ops::TokenGate{x.tensor, input.tensor, weight, x.New(1, DType::kF32).tensor, out.tensor,
                           AdaptOneOutput(name, input),
                           static_cast<float>(graph.parameters.adapter_scale)});
  return out;
}

Value GatedAttention(const std::string& name, const Value& x, const AttentionOptions& options) {
  const AttentionShape& shape = options.shape;
  const Value joint = Linear({{name + ".q_proj", 2 * shape.query_width()},
                              {name + ".k_proj", shape.kv_width()},
                              {name + ".v_proj", shape.kv_width()}},
                             x, {options.qkv_bias, "qkv"});
  const Value qkv = x.New(shape.qkv_width());
  const Value gates = x.New(shape.query_width());
  x.graph->Add(ops::SplitGates{joint.tensor, shape.head_dim, qkv.tensor, gates.tensor});
  return Linear(name + ".o_proj", SigmoidGate(Attend(name, qkv, options), gates), x.width(),
                {options.out_bias, "attention_out"});
}

Value GatedDeltaNet(const std::string& name, const Value& x, const DeltaNetOptions& options) {
  Graph& graph = *x.graph;
  const ops::DeltaShape& shape = options.shape;
  const int64_t heads = shape.value_heads;
  Value qkv = Linear(name + ".in_proj_qkv", x, shape.qkv_width(), {.role = "delta_qkv"});
  qkv = CausalConv(name + ".conv1d", qkv, options.taps);
  const Value gates = Linear({{name + ".in_proj_b", heads}, {name + ".in_proj_a", heads}}, x,
                             {.role = "delta_gates"});
  const Value mixed = x.New(shape.value_width());
  graph.Add(ops::DeltaRule{{.shape = shape,
                            .qkv = qkv.tensor,
                            .gates = gates.tensor,
                            .a_log = ZeroVector(graph, name + ".A_log", {heads}),
                            .dt_bias = ZeroVector(graph, name + ".dt_bias", {heads})},
                           mixed.tensor});

  const Value z = Linear(name + ".in_proj_z", x, shape.value_width(), {.role = "delta_z"});
  const Value normed = x.New(shape.value_width());
  graph.Add(ops::GatedNorm{mixed.tensor,
                           NormWeight(graph, name + ".norm", shape.value_dim, {}),
                           options.norm_epsilon,
                           z.tensor,
                           {normed.tensor}});
  return Linear(name + ".out_proj", normed, x.width(), {.role = "delta_out"});
}

}  // namespace octet::nn
