#include "worker/model/decoder.h"

#include <cmath>

#include "kernels/linear.h"

namespace octet {

AttentionShape AttentionShapeOf(const ModelConfig& config) {
  return {config.heads, config.kv_heads, config.head_dim, config.sliding_window};
}

Decoder::Decoder(Backend& backend, Arena& arena, const ModelConfig& config,
                 const ParameterTable& table, WeightSource& weights, ActivationStore& store,
                 DType dtype, const OpLimits& limits)
    : backend_(backend),
      config_(config),
      table_(table),
      weights_(weights),
      store_(store),
      shape_(AttentionShapeOf(config)),
      rope_table_(arena.Take(DType::kF32, limits.sample_length, config.head_dim)),
      d_residual_(arena.Take(dtype, limits.rows, config.hidden_size)),
      head_(backend, arena, config, table, weights, dtype, limits.rows) {}

void Decoder::Start() {
  const int half = config_.head_dim / 2;
  std::vector<float> table(rope_table_.size());
  for (int64_t position = 0; position < rope_table_.rows; ++position) {
    for (int pair = 0; pair < half; ++pair) {
      // In FP32, as in transformers, whose rounding the pretrained models have seen.
      const float angle = static_cast<float>(position) * config_.rope_frequencies[pair];
      table[position * config_.head_dim + pair] = std::cos(angle);
      table[position * config_.head_dim + half + pair] = std::sin(angle);
    }
  }
  backend_.Upload(table.data(), rope_table_.bytes(), rope_table_.data);
}

void Decoder::Evaluate(const MicroBatch& batch, double* loss_sum) {
  head_.Run(batch, Forward(batch), loss_sum, {});
}

void Decoder::Train(const MicroBatch& batch, double* loss_sum) {
  const Tensor d_residual = d_residual_.FirstRows(batch.rows());
  head_.Run(batch, Forward(batch), loss_sum, d_residual);
  for (int layer = config_.layers - 1; layer >= 0; --layer) {
    LayerBackward(layer, batch.packing, d_residual);
  }
  const FinalGradient embedding(weights_, table_.embedding);
  if (!embedding.sink().accumulate) backend_.Zero(embedding.sink().tensor);
  backend_.EmbeddingBackward(
      {d_residual, batch.tokens, batch.grouped_rows, batch.group_starts, embedding.sink().tensor});
}

Tensor Decoder::Forward(const MicroBatch& batch) {
  LayerActivations saved;
  for (int layer = 0; layer < config_.layers; ++layer) {
    saved = store_.ForForward(layer, batch.rows());
    if (layer == 0) {
      backend_.GatherRows(Borrowed(weights_, table_.embedding, Pass::kForward).tensor(),
                          batch.tokens, saved.input);
    }
    ComputeActivations(layer, batch.packing, saved);
    Project(table_.layers[layer].down, saved.gated, saved.output, saved.middle);
  }
  return saved.output;
}

void Decoder::ComputeActivations(int layer, const Packing& packing, const LayerActivations& saved) {
  const LayerParameters& ids = table_.layers[layer];

  Norm(ids.attention_norm, saved.input, saved.attention_inverse_rms, saved.attention_in);
  Project(ids.qkv, saved.attention_in, saved.qkv);
  backend_.Rope({{shape_, packing, rope_table_},
                 saved.qkv,
                 Borrowed(weights_, ids.qkv_bias, Pass::kForward).tensor(),
                 saved.rotated});
  backend_.Attention({shape_, packing, saved.rotated, saved.attended, saved.log_sum_exp});
  const Operand attended = ToOperand(backend_, saved.attended, saved.attended_operand);
  Project(ids.attention_out, attended, saved.middle, saved.input);

  Norm(ids.mlp_norm, saved.middle, saved.mlp_inverse_rms, saved.mlp_in);
  Project(ids.gate_up, saved.mlp_in, saved.gate_up);
  backend_.SwiGlu(saved.gate_up, saved.gated);
}

void Decoder::LayerBackward(int layer, const Packing& packing, const Tensor& d_residual) {
  const LayerParameters& ids = table_.layers[layer];
  const LayerGradients room = store_.GradientsOf(layer, d_residual.rows);
  const LayerActivations saved = store_.ForBackward(
      layer, d_residual.rows,
      [&](const LayerActivations& again) { ComputeActivations(layer, packing, again); });

  const Operand d_output = ToOperand(backend_, d_residual, room.d_output);
  InputGradient(ids.down, d_output, room.d_gated);
  backend_.SwiGluBackward({room.d_gated, saved.gate_up, room.d_gate_up, saved.gated_again});
  WeightGradient(ids.down, d_output, saved.gated_for_backward);
  WeightGradient(ids.gate_up, room.d_gate_up, saved.mlp_in);
  InputGradient(ids.gate_up, room.d_gate_up, room.d_normed);
  NormBackward(ids.mlp_norm, saved.middle, saved.mlp_inverse_rms, room.d_normed, d_residual);

  const Operand d_middle = ToOperand(backend_, d_residual, room.d_middle);
  WeightGradient(ids.attention_out, d_middle,
                 saved.attended_operand ? saved.attended_operand : Operand{saved.attended});
  InputGradient(ids.attention_out, d_middle, room.d_attended);
  backend_.AttentionBackward({shape_, packing, saved.rotated, saved.attended, saved.log_sum_exp},
                             room.d_attended, room.d_rotated);
  backend_.RopeBackward({{shape_, packing, rope_table_},
                         room.d_rotated,
                         room.d_qkv,
                         FinalGradient(weights_, ids.qkv_bias).sink()});
  WeightGradient(ids.qkv, room.d_qkv, saved.attention_in);
  InputGradient(ids.qkv, room.d_qkv, room.d_normed);
  NormBackward(ids.attention_norm, saved.input, saved.attention_inverse_rms, room.d_normed,
               d_residual);
}

void Decoder::Norm(ParameterId id, const Tensor& x, const Tensor& inverse_rms, const Operand& out) {
  const Borrowed weight(weights_, id, Pass::kForward);
  backend_.RmsNorm({x, weight.tensor(), config_.norm_epsilon, inverse_rms, out});
}

void Decoder::NormBackward(ParameterId id, const Tensor& x, const Tensor& inverse_rms,
                           const Tensor& d_out, const Tensor& d_residual) {
  const Borrowed weight(weights_, id, Pass::kBackward);
  backend_.RmsNormBackward({d_out,
                            x,
                            weight.tensor(),
                            inverse_rms,
                            {d_residual, true},
                            FinalGradient(weights_, id).sink()});
}

void Decoder::Project(ParameterId id, const Operand& x, const Tensor& out, const Tensor& residual) {
  Linear(backend_, x, Borrowed(weights_, id, Pass::kForward).operand(), out, residual);
}

void Decoder::InputGradient(ParameterId id, const Operand& d_out, const Tensor& d_x) {
  LinearInputGradient(backend_, d_out, Borrowed(weights_, id, Pass::kBackward).operand(), d_x);
}

void Decoder::WeightGradient(ParameterId id, const Operand& d_out, const Operand& x) {
  LinearWeightGradient(backend_, d_out, x, FinalGradient(weights_, id).sink());
}

}  // namespace octet
