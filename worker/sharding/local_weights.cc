#include "worker/sharding/local_weights.h"

#include <algorithm>
#include <utility>

namespace octet {
namespace {

int CountMatrices(const ParameterTable& table) {
  return std::count_if(table.all.begin(), table.all.end(), [](const Parameter& parameter) {
    return parameter.kind == ParameterKind::kMatrix;
  });
}

// Weights are cast once a step, so measuring them first costs next to nothing.
Fp8Recipe WithCurrentScaling(Fp8Recipe recipe) {
  recipe.delayed = false;
  return recipe;
}

}  // namespace

LocalWeights::LocalWeights(Backend& backend, Arena& arena, const ParameterTable& table,
                           const Precision& precision, int transposed_layers)
    : backend_(backend),
      scales_(backend, arena, CountMatrices(table), DType::kE4M3,
              WithCurrentScaling(precision.recipe)) {
  const int transposed_matrices =
      CountMatrices(table) / std::ssize(table.layers) * transposed_layers;
  int matrix = 0;
  int64_t largest_not_transposed = 0;
  for (const Parameter& parameter : table.all) {
    const auto take = [&](DType dtype) {
      return arena.Take(parameter.is_vector() ? DType::kF32 : dtype, parameter.rows,
                        parameter.cols);
    };
    Entry entry = {take(precision.weights), take(precision.gradients)};
    if (precision.fp8 && parameter.kind == ParameterKind::kMatrix) {
      entry.working = scales_.Bind(matrix, {take(DType::kE4M3)});
      if (matrix++ < transposed_matrices) {
        entry.working.transposed = arena.Take(DType::kE4M3, parameter.cols, parameter.rows);
      } else {
        largest_not_transposed = std::max(largest_not_transposed, parameter.size());
      }
    } else if (!parameter.is_vector() && precision.weights != precision.activations) {
      entry.working = {take(precision.activations)};
    }
    entries_.push_back(entry);
  }
  transpose_room_ = arena.Take(DType::kE4M3, 1, largest_not_transposed);
}

Operand LocalWeights::Borrow(ParameterId id, Pass pass) {
  const Entry& entry = entries_[id];
  if (!entry.working) return {entry.master};
  Operand operand = entry.working;
  if (pass == Pass::kBackward && IsFp8(operand.dtype()) && !operand.transposed) {
    operand.transposed = transpose_room_.Shaped(operand.cols(), operand.rows());
    backend_.TransposeFp8(operand.values, operand.transposed);
  }
  return operand;
}

GradientSink LocalWeights::Gradient(ParameterId id) {
  return {entries_[id].gradient, std::exchange(entries_[id].gradient_written, true)};
}

void LocalWeights::BeginStep() {
  for (Entry& entry : entries_) entry.gradient_written = false;
}

void LocalWeights::RefreshWorkingCopies() {
  for (const Entry& entry : entries_) {
    if (entry.working) backend_.Cast(entry.master, entry.working);
  }
}

}  // namespace octet
