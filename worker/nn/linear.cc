#include "worker/nn/linear.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/ops/elementwise.h"
#include "kernels/ops/linear.h"
#include "worker/nn/lora.h"

namespace octet::nn {
namespace {

Value Merged(const std::vector<Projection>& projections, const Value& x,
             const LinearOptions& options) {
  Graph& graph = *x.graph;
  const std::string& first = projections.front().name;
  Parameter weight = {
      .cols = x.width(),
      .initial = options.initial_scale,
      .role = options.role.empty() ? first.substr(first.rfind('.') + 1) : options.role,
      .may_be_quantized = graph.MayQuantize(first)};
  Parameter bias = {.kind = ParameterKind::kVector, .rows = 1, .initial = 0};
  for (const auto& [name, outputs] : projections) {
    weight.parts.push_back(
        {name + ".weight", {outputs, x.width()}, weight.size(), options.stored_transposed});
    bias.parts.push_back({name + ".bias", {outputs}, bias.cols});
    weight.rows += outputs;
    bias.cols += outputs;
  }
  const Value out = x.New(weight.rows);
  // A comes first, so that in both directions the adapters' term follows the Linear's own GEMM.
  const std::optional<ops::LoraUp> adapters = BeginAdapters(projections, x, out);
  graph.Add(ops::Linear{{x.tensor}, {graph.AddParameter(std::move(weight))}, out.tensor});
  if (adapters) graph.Add(*adapters);
  if (options.bias) graph.Add(ops::AddBias{graph.AddParameter(std::move(bias)), out.tensor});
  return out;
}

}  // namespace

Tensor ZeroVector(Graph& graph, const std::string& name, const std::vector<int64_t>& shape) {
  const ParameterPart part = {name, shape};
  return graph.AddParameter({ParameterKind::kVector, 1, part.size(), {part}, /*initial=*/0});
}

Value Linear(const std::vector<Projection>& projections, const Value& x,
             const LinearOptions& options) {
  const Graph& graph = *x.graph;
  const auto treatment = [&](const Projection& projection) {
    return std::array{graph.IsFrozen(projection.name + ".weight"),
                      options.bias && graph.IsFrozen(projection.name + ".bias"),
                      graph.MayQuantize(projection.name)};
  };
  if (std::ranges::count(projections, treatment(projections.front()), treatment) ==
      std::ssize(projections))
    return Merged(projections, x, options);

  std::vector<Value> results;
  results.reserve(projections.size());
  for (const Projection& projection : projections)
    results.push_back(Merged({projection}, x, options));
  return Concat(results);
}

}  // namespace octet::nn
