#include "worker/engine/initial_weights.h"

#include <algorithm>
#include <cmath>

#include "common/work_count.h"
#include "kernels/device/random.h"
#include "kernels/device/transfer.h"
#include "kernels/ops/fill.h"
#include "worker/checkpoint/quantize.h"

namespace octet {
namespace {

// Stochastic rounding takes the seed's positions from 1 on.
uint64_t KeyOf(uint64_t seed, ParameterId id) { return RandomBits(RandomBits(seed, 0), id); }

void UploadPart(Backend& backend, const ParameterPart& part, const ReadPart& read,
                const Slice& slice, const Shard& shard) {
  const Shard own =
      shard.Within(slice.ValuesBefore(part.offset), slice.ValuesBefore(part.offset + part.size()));
  // Small enough to stay in cache between its two conversions.
  std::vector<float> buffer(std::min<int64_t>(1 << 18, own.values.size()));
  for (int64_t begin = own.offset; begin < own.end(); begin += std::ssize(buffer)) {
    const Tensor piece = own.Within(begin, begin + std::ssize(buffer)).values;
    const std::span<float> values(buffer.data(), piece.size());
    slice.ForEachRun(begin, begin + piece.size(), [&](int64_t at, int64_t whole, int64_t count) {
      read(part, whole - part.offset, values.subspan(at - begin, count));
    });
    UploadFloats(backend, values, piece);
  }
}

// `quantize` gives the whole matrix in a form. Its values are then the same however it
// is split.
template <typename Quantize>
void UploadQuantized(Backend& backend, const ParameterTable& table, ParameterId id,
                     const Engine& engine, Quantize quantize) {
  HostQuantized made = quantize(QuantizedForm(table.all[id], engine.layout().precision.base));
  if (engine.slices(id).size() > 1)
    made = SliceQuantized(made.matrix, engine.slice(id), engine.quantized(id));
  const auto [own, offset] = engine.shard(id);
  if (own.size() > 0)
    backend.Upload(&made.bytes()[offset * SizeOf(own.dtype)], own.bytes(), own.data);
  NoteWork();
}

// A random base is only ever timed, so its values repeat, which spares minutes on a large model.
HostQuantized DrawQuantized(const QuantizedMatrix& form, const Parameter& parameter,
                            float deviation, uint64_t key) {
  // A prime, so that rows do not repeat.
  constexpr int64_t kPeriod = 65521;
  std::vector<float> drawn(std::min(kPeriod, parameter.size()));
  for (int64_t i = 0; i < std::ssize(drawn); ++i) drawn[i] = deviation * RandomNormal(key, i);
  const auto repeat = [&](const ParameterPart& part, int64_t begin, std::span<float> values) {
    for (int64_t at = (part.offset + begin) % kPeriod; !values.empty(); at = 0) {
      const int64_t count = std::min(std::ssize(values), kPeriod - at);
      std::copy_n(&drawn[at], count, values.begin());
      values = values.subspan(count);
    }
  };
  return QuantizeParameter(form, parameter, repeat);
}

}  // namespace

void DrawWeights(Backend& backend, const ModelConfig& config, const ParameterTable& table,
                 uint64_t seed, Engine& engine) {
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    const Parameter& parameter = table.all[id];
    const float deviation = config.initializer_range * parameter.initial;
    const uint64_t key = KeyOf(seed, id);
    const Shard shard = engine.shard(id);
    if (parameter.is_adapter() || shard.values.size() == 0) continue;
    if (engine.quantized(id)) {
      UploadQuantized(backend, table, id, engine, [&](const QuantizedMatrix& form) {
        return DrawQuantized(form, parameter, deviation, key);
      });
    } else if (parameter.is_vector()) {
      UploadFloats(backend, std::vector<float>(parameter.size(), parameter.initial), shard.values);
    } else {
      const ParameterPart& last = parameter.parts.back();
      const Slice slice = engine.slice(id);
      const int64_t end = std::min(shard.end(), slice.ValuesBefore(last.offset + last.size()));
      slice.ForEachRun(shard.offset, end, [&](int64_t at, int64_t whole, int64_t count) {
        backend.Run(
            ops::FillNormal{shard.Within(at, at + count).values, deviation, KeyFrom(key, whole)});
      });
    }
  }
  engine.WeightsChanged();
}

void LoadWeights(Backend& backend, const PretrainedWeights& source, const ParameterTable& table,
                 const ProgressFn& progress, Engine& engine) {
  const ReadPart read = std::bind_front(&PretrainedWeights::Read, &source);
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    progress("loading weights", id, std::ssize(table.all), "tensors");
    const Parameter& parameter = table.all[id];
    if (engine.quantized(id)) {
      UploadQuantized(backend, table, id, engine, [&](const QuantizedMatrix& form) {
        return source.is_quantized() ? CopyQuantized(form, parameter, source)
                                     : QuantizeParameter(form, parameter, read);
      });
    } else if (!parameter.is_adapter()) {
      for (const ParameterPart& part : parameter.parts)
        UploadPart(backend, part, read, engine.slice(id), engine.shard(id));
    }
  }
  engine.WeightsChanged();
}

void StartAdapters(Backend& backend, const ParameterTable& table, uint64_t seed,
                   const PeftAdapter* given, Engine& engine) {
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    const Parameter& parameter = table.all[id];
    const float bound = parameter.initial / std::sqrt(static_cast<float>(parameter.cols));
    const auto draw = [&](const ParameterPart& part, int64_t begin, std::span<float> values) {
      for (float& value : values)
        value = bound == 0 ? 0 : bound * RandomUniform(KeyOf(seed, id), part.offset + begin++);
    };
    for (const ParameterPart& part : parameter.parts) {
      if (given != nullptr && given->Has(part)) {
        UploadPart(backend, part, std::bind_front(&PeftAdapter::Read, given), engine.slice(id),
                   engine.shard(id));
      } else if (parameter.is_adapter()) {
        UploadPart(backend, part, draw, engine.slice(id), engine.shard(id));
      }
    }
  }
  engine.WeightsChanged();
}

}  // namespace octet
