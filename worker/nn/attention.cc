#include "worker/nn/attention.h"

#include <cmath>

#include "kernels/ops/attention_sinks.h"
#include "kernels/ops/normed_rope.h"
#include "worker/nn/linear.h"

namespace octet::nn {

Tensor RopeTable(Graph& graph, const Rope& rope) {
  graph.batch.short_length = rope.short_length;
  const auto fill = [rope](int64_t row, std::span<float> values) {
    const bool is_short = row < rope.short_length;
    const auto position = static_cast<float>(is_short ? row : row - rope.short_length);
    const std::vector<float>& frequencies = is_short ? rope.frequencies : rope.long_frequencies;
    for (size_t pair = 0; pair < frequencies.size(); ++pair) {
      // In FP32, as in transformers, whose rounding the pretrained models have seen.
      const float angle = position * frequencies[pair];
      values[pair] = std::cos(angle) * rope.magnitude;
      values[frequencies.size() + pair] = std::sin(angle) * rope.magnitude;
    }
  };
  return graph.AddTable({2 * std::ssize(rope.frequencies), fill});
}

Value Attend(const std::string& name, const Value& qkv, const AttentionOptions& options) {
  Graph& graph = *qkv.graph;
  const AttentionShape& shape = options.shape;
  const ops::Rotation rotation = {.shape = shape, .table = options.rope};
  const ops::Qkv rotated = {qkv.New(shape.query_width()).tensor, qkv.New(shape.kv_width()).tensor,
                            qkv.New(shape.kv_width()).tensor};
  if (const std::optional<NormOptions>& norm = options.head_norms) {
    graph.Add(ops::NormedRope{rotation, qkv.tensor,
                              NormWeight(graph, name + ".q_norm", shape.head_dim, *norm),
                              NormWeight(graph, name + ".k_norm", shape.head_dim, *norm),
                              norm->epsilon, rotated, norm->weight_offset});
  } else {
    graph.Add(ops::Rope{rotation, qkv.tensor, {}, rotated});
  }
  Require(qkv.width() == shape.qkv_width(), graph.forward.nodes.back(),
          "its input must hold the query, key and value heads");

  const float scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(shape.head_dim)));
  const Value out = qkv.New(shape.query_width());
  const Tensor log_sum_exp = qkv.New(shape.heads, DType::kF32).tensor;
  graph.Add(ops::Attention{.settings = {shape, options.window, scale, options.bidirectional},
                           .qkv = rotated,
                           .out = out.tensor,
                           .log_sum_exp = log_sum_exp,
                           .sums_by_row = options.sinks});
  if (options.sinks)
    graph.Add(
        ops::AddSinks{ZeroVector(graph, name + ".sinks", {shape.heads}), out.tensor, log_sum_exp});
  return out;
}

Value Attention(const std::string& name, const Value& x, const AttentionOptions& options) {
  const AttentionShape& shape = options.shape;
  std::vector<Projection> projections = {{name + ".q_proj", shape.query_width()},
                                         {name + ".k_proj", shape.kv_width()},
                                         {name + ".v_proj", shape.kv_width()}};
  if (options.fused_projections) projections = {{name + ".qkv_proj", shape.qkv_width()}};
  const Value qkv = Linear(projections, x, {options.qkv_bias, "qkv"});
  return Linear(name + ".o_proj", Attend(name, qkv, options), x.width(),
                {options.out_bias, "attention_out"});
}

}  // namespace octet::nn
