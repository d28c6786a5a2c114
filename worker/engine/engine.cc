#include "worker/engine/engine.h"

#include <cmath>

#include "worker/data/packing.h"

namespace octet {
namespace {

std::vector<AdamW::Target> TargetsOf(const ParameterTable& table, const LocalWeights& weights) {
  std::vector<AdamW::Target> targets;
  targets.reserve(table.all.size());
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    targets.push_back({weights.master(id), weights.gradient(id), table.all[id].is_vector()});
  }
  return targets;
}

}  // namespace

Engine::Engine(Backend& backend, Arena& arena, const ModelConfig& config,
               const ParameterTable& table, const Layout& layout, const AdamWSettings& settings)
    : backend_(backend),
      layout_(layout),
      limits_{RoundUp(layout.tokens, backend.device().row_multiple()),
              layout.samples,
              layout.longest_sample,
              config.hidden_size,
              AttentionShapeOf(config),
              config.intermediate_size},
      workspace_(arena.TakeBytes(backend.WorkspaceBytes(limits_))),
      sums_(arena.TakeArray<Sums>(1)),
      weights_(backend, arena, table, layout.precision, layout.transposed_layers),
      optimizer_(backend, arena, TargetsOf(table, weights_), layout.precision.moments, settings),
      activations_(backend, arena, config, layout.precision, limits_.rows,
                   layout.recomputed_layers),
      loader_(backend, arena, limits_, config),
      decoder_(backend, arena, config, table, weights_, activations_, layout.precision.activations,
               limits_) {}

int64_t Engine::PlannedBytes(Backend& backend, const ModelConfig& config,
                             const ParameterTable& table, const Layout& layout) {
  Arena counter;
  const Engine unbacked(backend, counter, config, table, layout, {});
  return counter.used();
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(Backend& backend, const ModelConfig& config,
                                                       const ParameterTable& table,
                                                       const Layout& layout,
                                                       const AdamWSettings& settings) {
  OCTET_ASSIGN_OR_RETURN(DeviceMemory memory,
                         backend.Allocate(PlannedBytes(backend, config, table, layout)));
  Arena arena(memory.get());
  std::unique_ptr<Engine> engine(new Engine(backend, arena, config, table, layout, settings));
  engine->memory_ = std::move(memory);
  backend.Prepare(engine->limits_, engine->workspace_);
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) backend.Zero(engine->weight(id));
  for (const auto& [role, scales] : engine->ScalesByRole()) scales->Restore();
  engine->optimizer_.Start();
  engine->decoder_.Start();
  return engine;
}

std::vector<std::pair<const char*, Fp8Scales*>> Engine::ScalesByRole() {
  if (!layout_.precision.fp8) return {};
  return {{"weight", &weights_.scales()},
          {"activation", &activations_.activation_scales()},
          {"gradient", &activations_.gradient_scales()}};
}

PassResult Engine::Accumulate(const Dataset& dataset, std::span<const int64_t> samples,
                              DecoderPass pass, const Neftune& neftune) {
  const Sums zeros;
  backend_.Upload(&zeros, sizeof(Sums), sums_);
  PassResult result;
  for (const std::vector<int64_t>& members :
       Pack(dataset, samples, layout_.tokens, layout_.samples)) {
    const MicroBatch batch = loader_.Load(dataset, members, neftune);
    (decoder_.*pass)(batch, &sums_->loss);
    result.tokens += batch.packing.tokens;
    result.targets += batch.targets;
    result.padding += batch.rows() - batch.packing.tokens;
  }
  return result;
}

absl::StatusOr<StepResult> Engine::Step(const Dataset& dataset, std::span<const int64_t> samples,
                                        double learning_rate, const Neftune& neftune) {
  weights_.BeginStep();
  StepResult result{Accumulate(dataset, samples, &Decoder::Train, neftune)};
  optimizer_.AddSquaredGradientNorm(&sums_->squared_gradient);

  // Clipping, skipping and the next scales are decided here, on the host. The device waits for one
  // round trip a step, and none of that logic has to be written for each back end.
  Sums sums;
  OCTET_RETURN_IF_ERROR(backend_.Download(sums_, sizeof(Sums), &sums));
  result.loss = sums.loss / result.targets;
  result.gradient_norm = std::sqrt(sums.squared_gradient) / result.targets;
  result.skipped = !std::isfinite(result.loss) || !std::isfinite(result.gradient_norm);
  for (const auto& [role, scales] : ScalesByRole()) {
    OCTET_ASSIGN_OR_RETURN(const Fp8Health health, scales->Advance());
    result.fp8.emplace_back(role, health);
    result.skipped |= !health.finite;
  }

  if (!result.skipped) optimizer_.Update(learning_rate, 1.0 / result.targets, result.gradient_norm);
  // Also after a skipped step, since only a cast can see a weight that saturation would hide.
  weights_.RefreshWorkingCopies();
  OCTET_RETURN_IF_ERROR(backend_.Synchronize());
  return result;
}

absl::StatusOr<PassResult> Engine::Evaluate(const Dataset& dataset,
                                            std::span<const int64_t> samples) {
  PassResult result = Accumulate(dataset, samples, &Decoder::Evaluate);
  // What evaluation cast must not move the scales of training.
  if (layout_.precision.fp8) activations_.activation_scales().Restore();
  Sums sums;
  OCTET_RETURN_IF_ERROR(backend_.Download(sums_, sizeof(Sums), &sums));
  result.loss = sums.loss / result.targets;
  return result;
}

}  // namespace octet
