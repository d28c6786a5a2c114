#include "worker/nn/lora.h"

namespace octet::nn {
namespace {

// A GPU's GEMMs need it. The rows that fill it up are zero in A and in B, and so get no gradient.
constexpr int64_t kRankMultiple = 8;

// x * weight^T
Value Down(const Value& x, Parameter weight) {
  const Value out = x.New(weight.rows);
  x.graph->Add(ops::LoraDown{{x.tensor}, x.graph->AddParameter(std::move(weight)), out.tensor});
  return out;
}

}  // namespace

std::optional<ops::LoraUp> BeginAdapters(const std::vector<Projection>& projections, const Value& x,
                                         const Value& out) {
  Graph& graph = *x.graph;
  const LoraOptions& lora = graph.options.lora;
  const int64_t rank = RoundUp(lora.rank, kRankMultiple);
  ops::LowRank term = {.scale = static_cast<float>(graph.parameters.adapter_scale)};
  Parameter a = {.kind = ParameterKind::kAdapter, .cols = x.width()};
  int64_t first_output = 0;
  for (const auto& [name, outputs] : projections) {
    if (lora.rank > 0 && lora.is_target(name)) {
      const ParameterPart b = {name + kLoraB, {lora.rank, outputs}, 0, /*transposed=*/true};
      term.parts.at(a.parts.size()) = {
          graph.AddParameter({ParameterKind::kAdapter, rank, outputs, {b}, /*initial=*/0}),
          {a.rows, rank},
          {first_output, outputs}};
      a.parts.push_back({name + kLoraA, {lora.rank, x.width()}, a.size()});
      a.rows += rank;
    }
    first_output += outputs;
  }
  if (a.parts.empty()) return std::nullopt;

  // No other Linear is recorded with this many before it.
  term.hidden = Down(Dropout(x, lora.dropout, /*place=*/graph.linears), std::move(a)).tensor;
  return ops::LoraUp{term, out.tensor};
}

Tensor AdaptOneOutput(const std::string& name, const Value& x) {
  const LoraOptions& lora = x.graph->options.lora;
  if (lora.rank == 0 || !lora.is_target(name)) return {};
  const int64_t rank = RoundUp(lora.rank, kRankMultiple);
  const ParameterPart a = {name + kLoraA, {lora.rank, x.width()}};
  const ParameterPart b = {name + kLoraB, {lora.rank, 1}, 0, /*transposed=*/true};
  // Far from the places of the other adapters.
  const Value input = Dropout(x, lora.dropout, /*place=*/(1 << 20) + x.graph->linears);
  const Value hidden = Down(input, {ParameterKind::kAdapter, rank, x.width(), {a}});
  return Down(hidden, {ParameterKind::kAdapter, kRankMultiple, rank, {b}, /*initial=*/0}).tensor;
}

}  // namespace octet::nn
