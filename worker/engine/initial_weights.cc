#include "worker/engine/initial_weights.h"

#include <algorithm>

#include "kernels/transfer.h"

namespace octet {

void DrawWeights(Backend& backend, const ModelConfig& config, const ParameterTable& table,
                 uint64_t seed, Engine& engine) {
  // Stochastic rounding takes the seed's positions from 1 on.
  const uint64_t key = RandomBits(seed, 0);
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    const Parameter& parameter = table.all[id];
    if (parameter.kind == ParameterKind::kNorm) {
      UploadFloats(backend, std::vector<float>(parameter.size(), 1), engine.weight(id));
    } else if (parameter.kind != ParameterKind::kBias) {
      const ParameterPart& last = parameter.parts.back();
      backend.FillNormal(engine.weight(id).Values(0, last.offset + last.size()),
                         config.initializer_range * parameter.initial_scale, RandomBits(key, id));
    }
  }
  engine.WeightsChanged();
}

void LoadWeights(Backend& backend, const PretrainedWeights& source, const ParameterTable& table,
                 const ProgressFn& progress, Engine& engine) {
  // Small enough to stay in cache between its two conversions.
  std::vector<float> buffer(1 << 18);
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    progress("loading weights", id, std::ssize(table.all), "tensors");
    for (const ParameterPart& part : table.all[id].parts) {
      for (int64_t begin = 0; begin < part.size(); begin += std::ssize(buffer)) {
        const int64_t count = std::min(std::ssize(buffer), part.size() - begin);
        const std::span<float> values(buffer.data(), count);
        source.Read(part, begin, values);
        UploadFloats(backend, values, engine.weight(id).Values(part.offset + begin, count));
      }
    }
  }
  engine.WeightsChanged();
}

}  // namespace octet
