#include "worker/engine/step_cost.h"

#include <algorithm>

namespace octet {
namespace {

constexpr double kBf16Flops = 690e12;
constexpr double kFp8Flops = 1350e12;
constexpr double kAttentionFlops = 380e12;
constexpr double kBytesPerSecond = 2.7e12;
// What a layer's kernels take for starting and draining, for each micro-batch.
constexpr double kLayerOverheadSeconds = 150e-6;
// FP8 products reach half their rate when they sum over this many values.
constexpr double kFp8HalfRateDepth = 200;

// Each value of a matrix is multiplied and added once in forward and twice in backward.
double LayerFlops(const ModelConfig& config, const StepShape& step) {
  return 6.0 * step.tokens * config.layers * LayerMatrixValues(config);
}
double HeadFlops(const ModelConfig& config, const StepShape& step) {
  return 6.0 * step.tokens * config.vocab_size * config.hidden_size;
}
double AttentionFlops(const ModelConfig& config, const StepShape& step) {
  const int64_t pairs = config.sliding_window == 0
                            ? step.attended_pairs
                            : std::min(step.attended_pairs, step.tokens * config.sliding_window);
  return 12.0 * pairs * config.layers * config.query_width();
}

}  // namespace

StepShape StepShapeOf(const Dataset& dataset, std::span<const int64_t> samples) {
  StepShape step;
  for (const int64_t sample : samples) {
    const int64_t length = dataset.Length(sample);
    step.tokens += length;
    step.attended_pairs += length * (length + 1) / 2;
  }
  return step;
}

int64_t LayerMatrixValues(const ModelConfig& config) {
  return config.hidden_size * (config.qkv_width() + config.query_width() + config.gate_up_width() +
                               config.intermediate_size);
}

double ModelFlops(const ModelConfig& config, const StepShape& step) {
  return LayerFlops(config, step) + HeadFlops(config, step) + AttentionFlops(config, step);
}

double ExpectedStepSeconds(const ModelConfig& config, const Layout& layout, const StepShape& step,
                           int64_t micro_batches) {
  const Precision& precision = layout.precision;
  const double hidden = config.hidden_size;
  const double matrix_values = LayerMatrixValues(config);
  const double values = matrix_values * config.layers + hidden * config.vocab_size;

  const double product_rate =
      precision.fp8 ? kFp8Flops * hidden / (hidden + kFp8HalfRateDepth) : kBf16Flops;
  const double bytes_per_token =
      16.0 * config.intermediate_size + (precision.fp8 ? 38 : 24) * hidden + 8 * config.qkv_width();
  const double layers = LayerFlops(config, step) / product_rate +
                        AttentionFlops(config, step) / kAttentionFlops +
                        step.tokens * config.layers * bytes_per_token / kBytesPerSecond +
                        micro_batches * config.layers * kLayerOverheadSeconds;
  const double head = HeadFlops(config, step) / kBf16Flops +
                      4.0 * step.tokens * config.vocab_size / kBytesPerSecond;

  const int transposes = precision.fp8 ? config.layers - layout.transposed_layers : 0;
  const double micro_batch_bytes =
      values * SizeOf(precision.gradients) + 2 * matrix_values * transposes;
  const double weight = SizeOf(precision.weights);
  const double cast = precision.fp8 ? 2 * weight + 2 : (weight == 4 ? 6 : 0);
  const double update_bytes =
      values *
      (2 * weight + 2 * SizeOf(precision.gradients) + 4 * SizeOf(precision.moments) + cast) /
      layout.grid.Shards(layout.sharding.optimizer);

  // Forward is a third of a layer's work.
  return layers * (1 + layout.recomputed_layers / (3.0 * config.layers)) + head +
         (micro_batches * micro_batch_bytes + update_bytes) / kBytesPerSecond;
}

}  // namespace octet
