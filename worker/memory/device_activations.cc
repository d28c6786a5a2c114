#include "worker/memory/device_activations.h"

#include <algorithm>

namespace octet {
namespace {

// A layer has four products, each with one input and one output gradient.
constexpr int kProducts = 4;

LayerGradients TakeGradients(Arena& arena, const ModelConfig& config, const Precision& precision,
                             int64_t rows) {
  const auto tensor = [&](int64_t cols) { return arena.Take(precision.activations, rows, cols); };
  const auto operand = [&](int64_t cols) -> Operand {
    if (!precision.fp8) return {tensor(cols)};
    const DType format = precision.recipe.gradient_format;
    return {arena.Take(format, rows, cols), arena.Take(format, cols, rows)};
  };
  const Operand d_residual = precision.fp8 ? operand(config.hidden_size) : Operand{};
  return {
      .d_output = d_residual,
      .d_gated = tensor(config.intermediate_size),
      .d_gate_up = operand(config.gate_up_width()),
      .d_normed = tensor(config.hidden_size),
      .d_middle = d_residual,
      .d_attended = tensor(config.query_width()),
      .d_rotated = {tensor(config.query_width()), tensor(config.kv_width()),
                    tensor(config.kv_width())},
      .d_qkv = operand(config.qkv_width()),
  };
}

// What a layer does not share with others. `shared` is absent unless the products run in FP8.
LayerActivations TakeLayer(Arena& arena, const ModelConfig& config, DType dtype, int64_t rows,
                           const Tensor& shared) {
  const auto tensor = [&](int64_t cols) { return arena.Take(dtype, rows, cols); };
  const auto operand = [&](int64_t cols) -> Operand {
    if (!shared) return {tensor(cols)};
    return {shared.Shaped(rows, cols), arena.Take(shared.dtype, cols, rows)};
  };
  const int64_t mlp = config.intermediate_size;
  const Operand gated = {shared ? shared.Shaped(rows, mlp) : tensor(mlp)};
  const Operand gated_again = {.transposed = shared.Shaped(mlp, rows)};
  return {
      .attention_inverse_rms = arena.Take(DType::kF32, rows, 1),
      .attention_in = operand(config.hidden_size),
      .qkv = config.head_norms ? tensor(config.qkv_width()) : Tensor{},
      .rotated = {tensor(config.query_width()), tensor(config.kv_width()),
                  tensor(config.kv_width())},
      .log_sum_exp = arena.Take(DType::kF32, rows, config.heads),
      .attended = tensor(config.query_width()),
      .attended_operand = shared ? operand(config.query_width()) : Operand{},
      .middle = tensor(config.hidden_size),
      .mlp_inverse_rms = arena.Take(DType::kF32, rows, 1),
      .mlp_in = operand(config.hidden_size),
      .gate_up = tensor(config.gate_up_width()),
      .gated = gated,
      .gated_for_backward = shared ? gated_again : gated,
      .gated_again = gated_again,
  };
}

}  // namespace

DeviceActivations::DeviceActivations(Backend& backend, Arena& arena, const ModelConfig& config,
                                     const Precision& precision, int64_t rows,
                                     int recomputed_layers)
    : recomputed_layers_(recomputed_layers),
      activation_scales_(backend, arena, config.layers * kProducts, DType::kE4M3, precision.recipe),
      gradient_scales_(backend, arena, config.layers * kProducts, precision.recipe.gradient_format,
                       precision.recipe),
      layers_(config.layers),
      gradients_(TakeGradients(arena, config, precision, rows)) {
  const int64_t widest =
      std::max({config.hidden_size, config.intermediate_size, config.query_width()});
  const Tensor shared = precision.fp8 ? arena.Take(DType::kE4M3, rows, widest) : Tensor{};
  const Tensor qkv =
      config.head_norms ? Tensor{} : arena.Take(precision.activations, rows, config.qkv_width());
  Tensor residual = arena.Take(precision.activations, rows, config.hidden_size);
  for (int layer = 0; layer < config.layers; ++layer) {
    // The layers that are computed again use the room of the first one that is not.
    layers_[layer] = layer > 0 && layer <= recomputed_layers
                         ? layers_[0]
                         : TakeLayer(arena, config, precision.activations, rows, shared);
    if (qkv) layers_[layer].qkv = qkv;
    layers_[layer].input = residual;
    residual = arena.Take(precision.activations, rows, config.hidden_size);
    layers_[layer].output = residual;
  }
}

LayerActivations DeviceActivations::ForForward(int layer, int64_t rows) {
  LayerActivations view = layers_[layer];
  for (Tensor* tensor : {&view.input, &view.attention_inverse_rms, &view.qkv, &view.rotated.query,
                         &view.rotated.key, &view.rotated.value, &view.log_sum_exp, &view.attended,
                         &view.middle, &view.mlp_inverse_rms, &view.gate_up, &view.output}) {
    tensor->rows = rows;
  }
  const auto bind = [&](int product, Operand& operand) {
    operand = activation_scales_.Bind(layer * kProducts + product, operand.FirstRows(rows));
  };
  bind(0, view.attention_in);
  bind(1, view.attended_operand);
  bind(2, view.mlp_in);
  bind(3, view.gated);
  bind(3, view.gated_for_backward);
  bind(3, view.gated_again);
  return view;
}

LayerActivations DeviceActivations::ForBackward(int layer, int64_t rows,
                                                const Recompute& recompute) {
  const LayerActivations view = ForForward(layer, rows);
  if (layer < recomputed_layers_) recompute(view);
  return view;
}

LayerGradients DeviceActivations::GradientsOf(int layer, int64_t rows) {
  LayerGradients view = gradients_;
  for (Tensor* tensor : {&view.d_gated, &view.d_normed, &view.d_attended, &view.d_rotated.query,
                         &view.d_rotated.key, &view.d_rotated.value}) {
    tensor->rows = rows;
  }
  int index = layer * kProducts;
  for (Operand* operand : {&view.d_qkv, &view.d_middle, &view.d_gate_up, &view.d_output}) {
    *operand = gradient_scales_.Bind(index++, operand->FirstRows(rows));
  }
  return view;
}

}  // namespace octet
