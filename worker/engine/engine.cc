#include "worker/engine/engine.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "kernels/device/random.h"
#include "kernels/device/transfer.h"
#include "kernels/ops/sum.h"
#include "worker/distributed/collect.h"

namespace octet {
namespace {

PassResult ResultOf(const Totals& totals) {
  return {totals.sums.loss / totals.targets, totals.tokens, totals.targets, totals.padding,
          std::llround(totals.sums.hits)};
}

std::map<int, double> ExpertLoad(const Graph& graph, std::span<const double> choices) {
  const int experts = graph.forward.experts.count;
  std::map<int, double> load;
  for (const int layer : graph.expert_layers) {
    const std::span own = choices.subspan(load.size() * experts, experts);
    const double all = std::reduce(own.begin(), own.end());
    load[layer] = all == 0 ? 0 : std::ranges::max(own) * experts / all;
  }
  return load;
}

}  // namespace

Engine::Frame::Frame(Backend& backend, Stage own, ProcessGroup* world)
    : stage(std::move(own)),
      alone(backend),
      groups(world == nullptr ? alone : *world, stage.place) {}

Engine::Engine(Backend& backend, Arenas& arenas, const Stage& stage, MeshGroups& groups,
               const Layout& layout, const EngineSettings& settings)
    : backend_(backend),
      stage_(stage),
      groups_(groups),
      settings_(settings),
      loss_scale_{layout.precision.activations == DType::kF16 ? settings.loss_scale.initial : 0},
      layout_(layout),
      workspace_(backend, arenas, stage, layout),
      state_(backend, groups, arenas, graph_.parameters, stage.sets, layout, settings.optimizer),
      runner_(backend, arenas, stage, layout_, groups, state_, workspace_) {}

// Transfers must not outlive their memory.
Engine::~Engine() {
  groups_.Synchronize().IgnoreError();
  if (host_memory_) backend_.Synchronize().IgnoreError();
}

Arenas Engine::Measure(Backend& backend, const Stage& stage, const Layout& layout) {
  Arenas counters;
  ProcessGroup alone(backend);
  MeshGroups groups(alone, stage.place);
  const Engine unbacked(backend, counters, stage, groups, layout, {});
  return counters;
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(Backend& backend, const Graph& graph,
                                                       const Layout& layout,
                                                       const EngineSettings& settings,
                                                       ProcessGroup* world) {
  OCTET_ASSIGN_OR_RETURN(Stage stage,
                         Stage::Of(graph, layout, world == nullptr ? 0 : world->rank()));
  auto frame = std::make_unique<Frame>(backend, std::move(stage), world);
  OCTET_RETURN_IF_ERROR(frame->groups.Connect(frame->stage.sets));
  const Arenas sizes = Measure(backend, frame->stage, layout);
  OCTET_ASSIGN_OR_RETURN(DeviceMemory memory, backend.Allocate(sizes.device.used()));
  DeviceMemory host_memory;
  if (sizes.host.used() > 0) {
    OCTET_ASSIGN_OR_RETURN(host_memory, backend.AllocateHost(sizes.host.used()));
  }
  Arenas arenas = {Arena(memory.get()), Arena(host_memory.get(), /*on_host=*/true)};
  std::unique_ptr<Engine> engine(
      new Engine(backend, arenas, frame->stage, frame->groups, layout, settings));
  engine->frame_ = std::move(frame);
  engine->memory_ = std::move(memory);
  engine->device_bytes_ = sizes.device.used() + engine->groups_.device_bytes();
  engine->host_memory_ = std::move(host_memory);
  OCTET_RETURN_IF_ERROR(engine->runner_.Start(settings.offload_dir));
  engine->workspace_.Start();
  engine->state_.Start();

  return engine;
}

std::vector<Slice> Engine::slices(ParameterId id) const {
  const std::vector<Slice>& split = stage_.part->splits[id].slices;
  const Parameter& parameter = graph_.parameters.all[id];
  return split.empty() ? std::vector{Slice::Whole(parameter.rows, parameter.cols)} : split;
}

int Engine::slice_index(ParameterId id) const {
  const ParameterSplit& split = stage_.part->splits[id];
  return split.slices.empty() ? 0 : stage_.place.index(split.dimension);
}

Shard Engine::unique_state(ParameterId id, StateKind kind) const {
  return state_.StateOf(id, kind, /*unique=*/true).Within(0, slice(id).size());
}

absl::StatusOr<std::vector<float>> Engine::CollectWeights(ParameterId id) {
  return CollectOnFirstRank(backend_, world_,
                            {unique_state(id, StateKind::kWeight), slice_index(id)}, slices(id),
                            graph_.parameters.all[id].size());
}

Counters Engine::counters() {
  Counters counters = {state_.optimizer().updates(), loss_scale_};
  for (const auto& [role, scales] : ScalesByRole())
    counters.amax_histories[role] = scales->history();
  return counters;
}

void Engine::Restore(const Counters& counters) {
  state_.optimizer().set_updates(counters.updates);
  if (loss_scale_.scale > 0 && counters.loss_scale.scale > 0) loss_scale_ = counters.loss_scale;
  for (const auto& [role, scales] : ScalesByRole()) {
    const auto history = counters.amax_histories.find(role);
    if (history != counters.amax_histories.end()) scales->SetHistory(history->second);
  }
}

void Engine::WeightsChanged() {
  state_.RefreshWorkingCopies(WeightChange::kReplaced).IgnoreError();
  groups_.Synchronize().IgnoreError();
}

// Weights are measured at every cast, so their history decides nothing.
std::vector<std::pair<const char*, Fp8Scales*>> Engine::ScalesByRole() {
  if (!layout_.precision.fp8) return {};
  return {{"activation", &workspace_.activation_scales()},
          {"gradient", &workspace_.gradient_scales()}};
}

void Engine::ClearSums() {
  const DeviceSums zeros;
  backend_.Upload(&zeros, sizeof(zeros), workspace_.sums());
  if (const std::vector<double> none(workspace_.expert_choice_count()); !none.empty())
    backend_.Upload(none.data(), std::span(none).size_bytes(), workspace_.expert_choices());
}

absl::Status Engine::AddSums(Totals& totals) {
  Totals on_device;
  OCTET_RETURN_IF_ERROR(backend_.Download(workspace_.sums(), sizeof(DeviceSums), &on_device.sums));
  on_device.expert_choices.resize(workspace_.expert_choice_count());
  if (const std::span choices = on_device.expert_choices; !choices.empty()) {
    OCTET_RETURN_IF_ERROR(
        backend_.Download(workspace_.expert_choices(), choices.size_bytes(), choices.data()));
  }
  // Each member of a tensor group has computed the same losses.
  if (stage_.place.index(Dimension::kTensor) != 0) on_device.sums.loss = on_device.sums.hits = 0;
  totals.Add(on_device);
  return absl::OkStatus();
}

absl::StatusOr<Totals> Engine::Run(const Dataset& dataset, std::span<const int64_t> samples,
                                   const Pass& pass) {
  ClearSums();
  return runner_.Run(dataset, samples, pass);
}

absl::StatusOr<Logprobs> Engine::Combine(Logprobs own) {
  return CombineLogprobs(world_, runner_.counts() ? std::move(own) : Logprobs());
}

// The loss scale applies to the step's mean, as elsewhere, and the program's gradients are sums. A
// power of two stands for the number of terms, so that dividing by it rounds nothing.
void Engine::BeginStep(int64_t terms, int64_t divisor) {
  state_.BeginStep(RandomBits(~settings_.optimizer.seed, state_.optimizer().updates()));
  const double factor = loss_scale_.scale / std::bit_floor(static_cast<uint64_t>(terms));
  step_ = {loss_scale_.scale == 0 ? 1 : static_cast<float>(factor), divisor, {}};
}

absl::StatusOr<CombinedStatistics> Engine::CollectStatistics() {
  OCTET_RETURN_IF_ERROR(runner_.OffloadStatus());
  ops::AddSum squares = {{}, ops::Summand::kSquares, &workspace_.sums()->squared_gradient};
  for (ParameterId id = 0; id < std::ssize(graph_.parameters.all); ++id) {
    const Tensor unique = state_.GradientOf(id, /*unique=*/true).values;
    if (unique.size() > 0) squares.tensors.push_back(unique);
  }
  backend_.Run(squares);
  StepStatistics statistics = {step_->totals};
  OCTET_RETURN_IF_ERROR(AddSums(statistics.totals));
  for (const auto& [role, scales] : ScalesByRole()) {
    OCTET_ASSIGN_OR_RETURN(statistics.scales.emplace_back(), scales->Collect());
  }
  OCTET_ASSIGN_OR_RETURN(statistics.seconds, world_.timeline().Take());
  OCTET_ASSIGN_OR_RETURN(statistics.transfers, world_.TakeTransfers());
  OCTET_ASSIGN_OR_RETURN(statistics.group_totals, groups_.TakeTotals());
  OCTET_ASSIGN_OR_RETURN(statistics.weight_health, state_.AdvanceScales());
  if (layout_.parallelism == Parallelism{}) return CombineStatistics(world_, statistics);
  return CombineStatistics(world_, statistics,
                           SplitStep{layout_.parallelism.pipeline, runner_.idle_share()});
}

absl::StatusOr<StepResult> Engine::Step(const Dataset& dataset, std::span<const int64_t> samples,
                                        double learning_rate, const StepNoise& noise) {
  world_.timeline().Resume();
  int64_t tokens = 0;
  for (const int64_t sample : samples) tokens += dataset.Length(sample);
  BeginStep(tokens, /*divisor=*/0);
  OCTET_ASSIGN_OR_RETURN(
      step_->totals,
      Run(dataset, samples,
          {.trains = true, .noise = noise, .gradient_factor = step_->gradient_factor}));
  return Update(learning_rate);
}

absl::StatusOr<Logprobs> Engine::AddGradients(const Dataset& dataset,
                                              std::span<const int64_t> samples,
                                              const Objective& objective, const StepNoise& noise,
                                              bool last) {
  world_.timeline().Resume();
  if (!step_) BeginStep(objective.terms, objective.divisor);
  Logprobs own;
  OCTET_ASSIGN_OR_RETURN(
      Totals totals, Run(dataset, samples,
                         {/*trains=*/true, noise, last, step_->gradient_factor, &objective, &own}));
  OCTET_RETURN_IF_ERROR(AddSums(totals));
  ClearSums();
  step_->totals.Add(totals);
  world_.timeline().Pause();
  return Combine(std::move(own));
}

absl::StatusOr<StepResult> Engine::Update(double learning_rate) {
  world_.timeline().Resume();
  // The later stages wait for the first one's last backward pass here, where that counts as theirs.
  if (layout_.parallelism.pipeline > 1) groups_.of(Dimension::kPipeline).Barrier();
  state_.EndStep();

  // Clipping, skipping and the next scales are decided here, on the host. The device waits for one
  // round trip a step, and none of that logic has to be written for each back end.
  OCTET_ASSIGN_OR_RETURN(CombinedStatistics all, CollectStatistics());
  StepResult result{ResultOf(all.totals)};
  result.timing = std::move(all.timing);
  result.balance_loss = all.totals.sums.balance_loss / result.targets;
  result.expert_load = ExpertLoad(graph_, all.totals.expert_choices);
  const double divisor = static_cast<double>(step_->divisor > 0 ? step_->divisor : result.targets) *
                         step_->gradient_factor;
  step_.reset();
  result.gradient_norm = std::sqrt(all.totals.sums.squared_gradient) / divisor;
  result.skipped = !std::isfinite(result.loss) || !std::isfinite(result.gradient_norm);
  if (layout_.precision.fp8) result.fp8.emplace_back("weight", all.weight_health);
  for (const auto& [role, scales] : ScalesByRole())
    result.fp8.emplace_back(role, scales->Advance(all.scales[result.fp8.size() - 1]));
  for (const auto& [role, health] : result.fp8) result.skipped |= !health.finite;
  if (loss_scale_.scale > 0) {
    result.loss_scale = loss_scale_.scale;
    result.overflowed = result.skipped && std::isfinite(result.loss) &&
                        loss_scale_.scale > settings_.loss_scale.floor;
    loss_scale_ = AdvanceLossScale(settings_.loss_scale, loss_scale_, result.skipped);
  }
  if (!result.skipped) state_.optimizer().Update(learning_rate, 1 / divisor, result.gradient_norm);
  // Also after a skipped step, since only a cast can see a weight that saturation would hide.
  OCTET_RETURN_IF_ERROR(
      state_.RefreshWorkingCopies(result.skipped ? WeightChange::kNone : WeightChange::kUpdated));
  world_.timeline().Pause();
  OCTET_RETURN_IF_ERROR(backend_.Synchronize());
  return result;
}

absl::StatusOr<PassResult> Engine::Evaluate(const Dataset& dataset,
                                            std::span<const int64_t> samples) {
  OCTET_ASSIGN_OR_RETURN(Totals own, Run(dataset, samples, {}));
  // What evaluation cast must not move the scales of training.
  if (layout_.precision.fp8) workspace_.activation_scales().Restore();
  OCTET_RETURN_IF_ERROR(AddSums(own));
  OCTET_ASSIGN_OR_RETURN(const CombinedStatistics all, CombineStatistics(world_, {own}));
  return ResultOf(all.totals);
}

absl::StatusOr<Logprobs> Engine::Score(const Dataset& dataset, std::span<const int64_t> samples) {
  Fp8Scales& scales = workspace_.activation_scales();
  std::vector<Fp8Scale> records;
  if (layout_.precision.fp8) {
    OCTET_ASSIGN_OR_RETURN(records, scales.Collect());
  }
  Logprobs own;
  OCTET_RETURN_IF_ERROR(Run(dataset, samples, {.logprobs = &own}).status());
  ClearSums();
  if (layout_.precision.fp8) scales.PutBack(records);
  // Outside a step, the gathers belong to none.
  if (!step_) OCTET_RETURN_IF_ERROR(DropTransfers());
  return Combine(std::move(own));
}

absl::StatusOr<std::vector<float>> Engine::NextLogits(std::span<const int32_t> tokens) {
  const Tensor on_device = runner_.NextLogits(tokens);
  if (layout_.precision.fp8) workspace_.activation_scales().Restore();
  std::vector<float> logits(on_device.size());
  OCTET_RETURN_IF_ERROR(DownloadFloats(backend_, on_device, logits));
  return logits;
}

}  // namespace octet
