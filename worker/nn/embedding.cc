#include "worker/nn/embedding.h"

#include "kernels/ops/elementwise.h"
#include "kernels/ops/embedding.h"

namespace octet::nn {
namespace {

Tensor Table(Graph& graph, const std::string& name, int64_t rows, int64_t width) {
  return graph.AddParameter({ParameterKind::kEmbedding,
                             RoundUp(rows, kVocabularyMultiple),
                             width,
                             {{name + ".weight", {rows, width}}}});
}

Value LookUp(Graph& graph, const Tensor& table, BatchInput indices, BatchInput grouped_rows,
             BatchInput groups) {
  const Tensor out = graph.NewActivation(table.cols, RowKind::kTokens);
  graph.Add(ops::Embedding{
      table, graph.Input(indices), {graph.Input(grouped_rows), graph.Input(groups)}, out});
  return {&graph, out};
}

}  // namespace

Value TokenEmbedding(Graph& graph, const std::string& name, const EmbeddingOptions& options) {
  using enum BatchInput;
  const Tensor table = Table(graph, name, options.vocab_size, options.width);
  graph.parameters.embedding = graph.forward[table].index;
  graph.batch.embedding_width = options.width;
  graph.batch.pad_token_id = options.pad_token_id;
  Value x = LookUp(graph, table, kTokens, kRowsByToken, kTokenGroups);
  if (options.scale != 1) x = x * options.scale;
  if (graph.options.embedding_noise) graph.Add(ops::AddNoise{graph.Input(kNoise), x.tensor});
  return x;
}

Value PositionEmbedding(Graph& graph, const std::string& name, int64_t positions, int64_t width) {
  using enum BatchInput;
  graph.batch.learned_positions = true;
  return LookUp(graph, Table(graph, name, positions, width), kPositions, kRowsByPosition,
                kPositionGroups);
}

Value TokenTypeEmbedding(Graph& graph, const std::string& name, int64_t types, int64_t width) {
  using enum BatchInput;
  graph.batch.token_types = true;
  return LookUp(graph, Table(graph, name, types, width), kTokenTypes, kRowsByType, kTypeGroups);
}

Value TargetRows(const Value& x) {
  Graph& graph = *x.graph;
  const Tensor out = graph.NewActivation(x.width(), RowKind::kTargets);
  graph.Add(ops::GatherRows{x.tensor, graph.Input(BatchInput::kTargetRows), out,
                            graph.Input(BatchInput::kTargetOfRow)});
  return {&graph, out};
}

Logits LmHead(const std::string& name, const Value& x, bool tied) {
  Graph& graph = *x.graph;
  ParameterTable& parameters = graph.parameters;
  const int64_t vocab_size = parameters.all[parameters.embedding].parts.front().shape.front();
  // As in PEFT, one of a tied pair that trains whole beside adapters parts from the other.
  if (parameters.has_adapters() &&
      (parameters.all[parameters.embedding].trained || !graph.IsFrozen(name + ".weight")))
    tied = false;
  const Tensor weight =
      tied ? graph.TensorOf(parameters.embedding) : Table(graph, name, vocab_size, x.width());
  parameters.head = graph.forward[weight].index;
  // As in PyTorch, a tied matrix is frozen under either of its names.
  if (graph.IsFrozen(name + ".weight")) graph.Freeze(parameters.head);
  return {x, weight, vocab_size};
}

Logits WithBias(const std::string& name, Logits logits) {
  logits.bias = logits.hidden.graph->AddParameter({ParameterKind::kVector,
                                                   1,
                                                   logits.weight.rows,
                                                   {{name, {logits.vocab_size}}},
                                                   /*initial=*/0});
  return logits;
}

}  // namespace octet::nn
