#include "worker/nn/lora.h"

namespace octet::nn {
namespace {

// A GPU's GEMMs need it. The rows that fill it up are zero in A and in B, and so get no gradient.
constexpr int64_t kRankMultiple = 8;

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

  term.hidden = x.New(a.rows).tensor;
  // No other Linear is recorded with this many before it.
  const Value input = Dropout(x, lora.dropout, /*place=*/graph.linears);
  graph.Add(ops::LoraDown{{input.tensor}, graph.AddParameter(std::move(a)), term.hidden});
  return ops::LoraUp{term, out.tensor};
}

}  // namespace octet::nn
