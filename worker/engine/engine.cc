#include "worker/engine/engine.h"

#include <cmath>
#include <thread>

#include "common/work_count.h"
#include "worker/engine/shares.h"
#include "worker/sharding/test_fault.h"

namespace octet {
namespace {

PassResult ResultOf(const Totals& totals) {
  return {totals.sums.loss / totals.targets, totals.tokens, totals.targets, totals.padding};
}

}  // namespace

Engine::Engine(Backend& backend, Arena& arena, const ModelConfig& config,
               const ParameterTable& table, const Layout& layout, const AdamWSettings& settings,
               Gang* gang)
    : backend_(backend),
      alone_(backend),
      gang_(gang == nullptr ? alone_ : *gang),
      parameters_(static_cast<int>(table.all.size())),
      layout_(layout),
      limits_{RoundUp(layout.tokens, backend.device().row_multiple()),
              layout.samples,
              layout.longest_sample,
              config.hidden_size,
              AttentionShapeOf(config),
              config.intermediate_size},
      workspace_(arena.TakeBytes(backend.WorkspaceBytes(limits_))),
      sums_(arena.TakeArray<DeviceSums>(1)),
      weights_(backend, gang_, arena, table,
               Placements(table, layout.precision, layout.sharding, layout.grid, gang_.rank()),
               layout.transposed_layers),
      optimizer_(backend, arena, Targets(), layout.precision.moments, settings),
      activations_(backend, arena, config, layout.precision, limits_.rows,
                   layout.recomputed_layers),
      loader_(backend, arena, limits_, config),
      decoder_(backend, arena, config, table, weights_, activations_, layout.precision.activations,
               limits_) {}

// Transfers must not outlive their memory.
Engine::~Engine() { gang_.Synchronize().IgnoreError(); }

std::vector<AdamW::Target> Engine::Targets() const {
  std::vector<AdamW::Target> targets;
  targets.reserve(parameters_);
  for (ParameterId id = 0; id < parameters_; ++id) {
    targets.push_back(
        {weight(id), gradient(id), shard(id).offset, weights_.placement(id).is_vector});
  }
  return targets;
}

int64_t Engine::PlannedBytes(Backend& backend, const ModelConfig& config,
                             const ParameterTable& table, const Layout& layout) {
  Arena counter;
  const Engine unbacked(backend, counter, config, table, layout, {}, nullptr);
  return counter.used();
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(Backend& backend, const ModelConfig& config,
                                                       const ParameterTable& table,
                                                       const Layout& layout,
                                                       const AdamWSettings& settings, Gang* gang) {
  OCTET_ASSIGN_OR_RETURN(DeviceMemory memory,
                         backend.Allocate(PlannedBytes(backend, config, table, layout)));
  Arena arena(memory.get());
  std::unique_ptr<Engine> engine(new Engine(backend, arena, config, table, layout, settings, gang));
  engine->memory_ = std::move(memory);
  backend.Prepare(engine->limits_, engine->workspace_);
  engine->weights_.Start();
  for (const auto& [role, scales] : engine->ScalesByRole()) scales->Restore();
  engine->optimizer_.Start();
  engine->decoder_.Start();
  return engine;
}

Shard Engine::state(ParameterId id, StateKind kind) const {
  if (kind == StateKind::kWeight) return shard(id);
  return {
      kind == StateKind::kFirstMoment ? optimizer_.first_moment(id) : optimizer_.second_moment(id),
      shard(id).offset};
}

Shard Engine::unique_state(ParameterId id, StateKind kind) const {
  const Shard unique = unique_shard(id);
  return state(id, kind).Within(unique.offset, unique.end());
}

Counters Engine::counters() {
  Counters counters = {optimizer_.updates()};
  for (const auto& [role, scales] : ScalesByRole())
    counters.amax_histories[role] = scales->history();
  return counters;
}

void Engine::Restore(const Counters& counters) {
  optimizer_.set_updates(counters.updates);
  for (const auto& [role, scales] : ScalesByRole()) {
    const auto history = counters.amax_histories.find(role);
    if (history != counters.amax_histories.end()) scales->SetHistory(history->second);
  }
}

void Engine::WeightsChanged() {
  weights_.RefreshWorkingCopies().IgnoreError();
  gang_.Synchronize().IgnoreError();
}

std::vector<std::pair<const char*, Fp8Scales*>> Engine::ScalesByRole() {
  if (!layout_.precision.fp8) return {};
  return {{"weight", &weights_.scales()},
          {"activation", &activations_.activation_scales()},
          {"gradient", &activations_.gradient_scales()}};
}

Totals Engine::Accumulate(const Dataset& dataset, std::span<const int64_t> samples,
                          DecoderPass pass, const Neftune& neftune) {
  const DeviceSums zeros;
  backend_.Upload(&zeros, sizeof(zeros), sums_);
  const WithoutTargets stand_ins(dataset);
  const auto length = [&](int64_t sample) { return dataset.Length(sample); };
  Totals totals;
  const std::vector<std::vector<int64_t>> share = ShareOf(gang_.rank(), dataset, samples, layout_);
  for (const std::vector<int64_t>& members : share) {
    weights_.BeginMicroBatch(/*last=*/&members == &share.back());
    MicroBatch batch;
    gang_.timeline().During(&RankSeconds::data, [&] {
      if (HasTestFault("slow_data")) std::this_thread::sleep_for(std::chrono::milliseconds(500));
      batch = members.empty()
                  ? loader_.Load(stand_ins, {{std::ranges::min(samples, {}, length)}}, neftune)
                  : loader_.Load(dataset, members, neftune);
    });
    (decoder_.*pass)(batch, &sums_->loss);
    NoteWork();
    const int64_t tokens = members.empty() ? 0 : batch.packing.tokens;
    totals.Add({{}, tokens, batch.targets, batch.rows() - tokens});
  }
  return totals;
}

absl::StatusOr<GangTally> Engine::TallyStep(const Totals& totals) {
  for (ParameterId id = 0; id < parameters_; ++id) {
    const Tensor unique = weights_.gradients().Sum(id, kOverAll).values;
    if (unique.size() > 0) backend_.AddSum(unique, Summand::kSquares, &sums_->squared_gradient);
  }
  Tally tally = {totals};
  OCTET_RETURN_IF_ERROR(backend_.Download(sums_, sizeof(DeviceSums), &tally.totals.sums));
  for (const auto& [role, scales] : ScalesByRole()) {
    OCTET_ASSIGN_OR_RETURN(tally.scales.emplace_back(), scales->Collect());
  }
  OCTET_ASSIGN_OR_RETURN(tally.seconds, gang_.timeline().Take());
  OCTET_ASSIGN_OR_RETURN(tally.transfers, gang_.TakeTransfers());
  return CombineTallies(gang_, tally);
}

absl::StatusOr<StepResult> Engine::Step(const Dataset& dataset, std::span<const int64_t> samples,
                                        double learning_rate, const Neftune& neftune) {
  gang_.timeline().Resume();
  weights_.gradients().BeginStep();
  const Totals own = Accumulate(dataset, samples, &Decoder::Train, neftune);
  weights_.gradients().EndStep();

  // Clipping, skipping and the next scales are decided here, on the host. The device waits for one
  // round trip a step, and none of that logic has to be written for each back end.
  OCTET_ASSIGN_OR_RETURN(GangTally all, TallyStep(own));
  StepResult result{ResultOf(all.totals)};
  result.timing = std::move(all.timing);
  result.gradient_norm = std::sqrt(all.totals.sums.squared_gradient) / result.targets;
  result.skipped = !std::isfinite(result.loss) || !std::isfinite(result.gradient_norm);
  for (const auto& [role, scales] : ScalesByRole()) {
    const Fp8Health health = scales->Advance(all.scales[result.fp8.size()]);
    result.fp8.emplace_back(role, health);
    result.skipped |= !health.finite;
  }

  if (!result.skipped) optimizer_.Update(learning_rate, 1.0 / result.targets, result.gradient_norm);
  // Also after a skipped step, since only a cast can see a weight that saturation would hide.
  OCTET_RETURN_IF_ERROR(weights_.RefreshWorkingCopies());
  gang_.timeline().Pause();
  OCTET_RETURN_IF_ERROR(backend_.Synchronize());
  return result;
}

absl::StatusOr<PassResult> Engine::Evaluate(const Dataset& dataset,
                                            std::span<const int64_t> samples) {
  Totals own = Accumulate(dataset, samples, &Decoder::Evaluate);
  // What evaluation cast must not move the scales of training.
  if (layout_.precision.fp8) activations_.activation_scales().Restore();
  OCTET_RETURN_IF_ERROR(backend_.Download(sums_, sizeof(DeviceSums), &own.sums));
  OCTET_ASSIGN_OR_RETURN(const GangTally all, CombineTallies(gang_, {own}));
  return ResultOf(all.totals);
}

}  // namespace octet
