#include "worker/job/trainer.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "kernels/device/host_memory.h"
#include "spdlog/spdlog.h"
#include "worker/engine/initial_weights.h"
#include "worker/job/preference_pairs.h"
#include "worker/job/step_report.h"
#include "worker/planner/layout_report.h"
#include "worker/planner/measured_rates.h"
#include "worker/planner/planner.h"
#include "worker/planner/step_cost.h"

namespace octet {
namespace {

Schedule ScheduleOf(const v1::OptimizerSpec& spec, int64_t steps) {
  const int64_t warmup = spec.has_warmup_ratio()
                             ? static_cast<int64_t>(std::ceil(spec.warmup_ratio() * steps))
                             : spec.warmup_steps();
  return {spec.schedule(), spec.learning_rate(), warmup, steps, spec.min_learning_rate()};
}

EngineSettings SettingsOf(const v1::JobSpec& spec) {
  const v1::OptimizerSpec& adam = spec.optimizer();
  const v1::LossScaleSpec& scale = spec.precision().loss_scale();
  return {{adam.beta1(), adam.beta2(), adam.epsilon(), adam.weight_decay(), adam.max_grad_norm(),
           static_cast<uint64_t>(spec.training().seed())},
          {scale.initial(), scale.window(), scale.hysteresis(), scale.floor()},
          spec.memory().offload().dir()};
}

}  // namespace

Trainer::Trainer(const Inputs& inputs, Backend& backend, ProcessGroup* world)
    : inputs_(inputs),
      backend_(backend),
      alone_(backend),
      world_(world == nullptr ? alone_ : *world),
      steps_(*inputs.data.train, inputs.spec),
      schedule_(ScheduleOf(inputs.spec.optimizer(), steps_.steps())) {}

absl::StatusOr<Layout> Trainer::AgreeOnLayout() {
  const std::vector<int64_t> first_step = steps_.SamplesOf(1);
  const DeviceInfo& device = backend_.device();
  // The CPU ranks of a node share its memory.
  const int sharers = device.is_gpu() ? 1 : world_.mesh().host_ranks;
  // Each rank subtracts its own collectives, as another program may take memory meanwhile.
  OCTET_ASSIGN_OR_RETURN(
      const auto left, world_.ExchangeOne((device.free_bytes - device.collective_bytes) / sharers));
  OCTET_ASSIGN_OR_RETURN(const auto host_free, world_.ExchangeOne(AvailableHostBytes()));
  OCTET_ASSIGN_OR_RETURN(const auto collectives, world_.ExchangeOne(device.collective_bytes));
  const int64_t held = std::ranges::max(collectives);
  OCTET_ASSIGN_OR_RETURN(const DiskFacts disk, DiskFactsFor(inputs_.spec));
  PlanRequest request = {
      inputs_.config,
      inputs_.graph,
      WorkloadOf(inputs_, steps_, first_step),
      backend_,
      {world_.mesh(), std::ranges::min(left) + held, std::ranges::min(host_free), disk, held},
      inputs_.has_begun};
  OCTET_RETURN_IF_ERROR(MeasureRates(backend_, world_, request.fleet));
  OCTET_ASSIGN_OR_RETURN(const Layout own, PlanLayout(inputs_.spec, request));
  // Cards of several kinds may plan differently. Every rank can run the oldest card's plan.
  OCTET_ASSIGN_OR_RETURN(const auto capabilities, world_.ExchangeOne(device.compute_capability));
  OCTET_ASSIGN_OR_RETURN(const std::vector<Layout> layouts, world_.ExchangeOne(own));
  const Layout layout = layouts[std::ranges::min_element(capabilities) - capabilities.begin()];
  if (world_.rank() == 0) {
    for (const std::string& warning : WarningsAbout(layout, inputs_.spec, request))
      spdlog::warn(warning);
    if (layout.parallelism != Parallelism{})
      spdlog::info("{}: {}", Describe(layout), ExplainLayout(layout, inputs_.spec, request));
  }
  return layout;
}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const Inputs& inputs, Backend& backend,
                                                         const ProgressFn& progress,
                                                         ProcessGroup* world,
                                                         const StoredCheckpoint* checkpoint) {
  std::unique_ptr<Trainer> trainer(new Trainer(inputs, backend, world));
  const v1::JobSpec& spec = inputs.spec;
  OCTET_ASSIGN_OR_RETURN(const Layout layout, trainer->AgreeOnLayout());
  trainer->layout_ = layout;
  trainer->cost_ = CompileTraining(inputs.graph.forward, layout.precision, {}).cost;

  v1::TrainingPlan& plan = trainer->plan_;
  *plan.mutable_spec() = spec;
  RecordLayout(layout, *plan.mutable_spec());
  plan.mutable_spec()->mutable_resources()->set_device(backend.device().is_gpu() ? "cuda" : "cpu");
  plan.set_parameters(inputs.table().Count());
  plan.set_total_steps(spec.has_session() ? 0 : trainer->steps_.steps());
  plan.set_device_name(backend.device().name);

  const EngineSettings settings = SettingsOf(spec);
  OCTET_ASSIGN_OR_RETURN(trainer->engine_,
                         Engine::Create(backend, inputs.graph, layout, settings, &trainer->world_));
  plan.set_device_bytes(trainer->engine_->device_bytes() + trainer->world_.device_bytes());
  if (const OffloadStore* store = trainer->engine_->offload_store();
      store != nullptr && trainer->world_.rank() == 0) {
    spdlog::info("activations are offloaded to {}", store->Describe());
  }
  trainer->first_counters_ = trainer->engine_->counters();
  OCTET_RETURN_IF_ERROR(trainer->Load(checkpoint, progress));
  return trainer;
}

absl::Status Trainer::Load(const StoredCheckpoint* checkpoint, const ProgressFn& progress) {
  // The FP8 scales of other weights must not stay.
  if (checkpoint == nullptr) engine_->Restore(first_counters_);
  // A checkpoint of adapters holds nothing of their base, which never changes.
  if (checkpoint == nullptr || (table().has_adapters() && !has_base_)) {
    OCTET_RETURN_IF_ERROR(PutFirstWeights(progress));
    has_base_ = true;
  }
  if (checkpoint != nullptr) OCTET_RETURN_IF_ERROR(Restore(*checkpoint, progress));
  OCTET_RETURN_IF_ERROR(backend_.Synchronize());
  // The first gathers belong to no step.
  return engine_->DropTransfers();
}

absl::Status Trainer::PutFirstWeights(const ProgressFn& progress) {
  const auto seed = static_cast<uint64_t>(inputs_.spec.training().seed());
  if (inputs_.weights) {
    LoadWeights(backend_, *inputs_.weights, table(), progress, *engine_);
  } else {
    DrawWeights(backend_, inputs_.config, table(), seed, *engine_);
  }
  if (table().has_adapters())
    StartAdapters(backend_, table(), seed, inputs_.adapter.get(), *engine_);
  return inputs_.weight_files.Check();
}

absl::Status Trainer::Restore(const StoredCheckpoint& checkpoint, const ProgressFn& progress) {
  const Position& saved = checkpoint.manifest().position;
  if (saved.step > steps_.steps() && !inputs_.spec.has_session()) {
    return absl::FailedPreconditionError(absl::StrCat(
        checkpoint.path().string(), " is at step ", saved.step, ", and this job ends at step ",
        steps_.steps(), "; steps go on counting, so raise training.steps or training.epochs"));
  }
  plan_.set_resumed_step(saved.step);
  const int64_t parameters = std::ssize(inputs_.table().all);
  for (ParameterId id = 0; id < parameters; ++id) {
    progress("loading the checkpoint", id, parameters, "tensors");
    if (!table().IsInCheckpoints(id)) continue;
    for (const StateKind kind : kStateKinds) {
      if (kind != StateKind::kWeight && !inputs_.table().all[id].trained) continue;
      checkpoint.Load(backend_, table().all[id], kind, engine_->slice(id),
                      engine_->state(id, kind));
    }
  }
  engine_->Restore(checkpoint.manifest().counters);
  engine_->WeightsChanged();
  return absl::OkStatus();
}

Position Trainer::PositionAfter(int64_t step) {
  const StepPlan::Stretch stretch = steps_.Locate(step);
  return {step, stretch.epoch, stretch.end};
}

StepNoise Trainer::NoiseOf(int64_t step) const {
  const v1::TrainingSpec& training = inputs_.spec.training();
  return StepNoise::ForStep(training.neftune_alpha(), training.seed(), step,
                            inputs_.graph.batch.dropout);
}

v1::StepReport Trainer::ReportOf(const StepResult& result, const StepShape& shape,
                                 double seconds) const {
  v1::StepReport report = MakeStepReport(result, seconds, plan_.device_bytes());
  if (const double peak = PeakFlops(backend_.device()) * world_.mesh().ranks(); peak > 0)
    report.set_mfu(cost_.ModelFlops(shape) / seconds / peak);
  return report;
}

absl::StatusOr<StepResult> Trainer::Train(std::span<const int64_t> samples, int64_t step,
                                          v1::StepReport& rewards) {
  const Dataset& dataset = *inputs_.data.train;
  const double learning_rate = schedule_.LearningRate(step);
  if (const std::optional<Masking>& masking = inputs_.data.masking) {
    const MaskedSamples masked(dataset, *masking, steps_.Locate(step).epoch);
    return engine_->Step(masked, samples, learning_rate, NoiseOf(step));
  }
  if (!inputs_.data.has_pairs) return engine_->Step(dataset, samples, learning_rate, NoiseOf(step));

  const PreferencePairs pairs(dataset, samples, inputs_.spec.objective().beta(), reference_);
  OCTET_ASSIGN_OR_RETURN(
      const Logprobs logprobs,
      engine_->AddGradients(dataset, samples, pairs.objective(), NoiseOf(step), /*last=*/true));
  OCTET_ASSIGN_OR_RETURN(StepResult result, engine_->Update(learning_rate));
  const PairsResult means = pairs.ResultOf(logprobs);
  result.loss = means.loss;
  rewards.set_reward_margin(means.reward_margin);
  rewards.set_reward_accuracy(means.reward_accuracy);
  return result;
}

absl::StatusOr<v1::StepReport> Trainer::Step(int64_t step) {
  const auto begin = std::chrono::steady_clock::now();
  const std::vector<int64_t> samples = steps_.SamplesOf(step);
  v1::StepReport report;
  OCTET_ASSIGN_OR_RETURN(const StepResult result, Train(samples, step, report));
  OCTET_RETURN_IF_ERROR(inputs_.data.read_failure->status());
  overflowed_ = result.overflowed;

  const double seconds = SecondsSince(begin);
  report.MergeFrom(ReportOf(result, StepShapeOf(*inputs_.data.train, samples), seconds));
  report.set_step(step);
  report.set_learning_rate(schedule_.LearningRate(step));
  report.set_samples(std::ssize(samples));
  return report;
}

bool Trainer::EndsInterval(int64_t step, int64_t every_steps, double every_epochs) {
  if (every_epochs > 0) return steps_.CompletesEvery(every_epochs, step);
  return every_steps > 0 && step % every_steps == 0;
}

bool Trainer::EvaluatesAfter(int64_t step) {
  const v1::EvalSpec& eval = inputs_.spec.eval();
  return inputs_.data.eval != nullptr &&
         (step == steps_.steps() || EndsInterval(step, eval.every_steps(), eval.every_epochs()));
}

bool Trainer::SavesAfter(int64_t step) {
  const v1::CheckpointSpec& checkpoint = inputs_.spec.checkpoint();
  return EndsInterval(step, checkpoint.every_steps(), checkpoint.every_epochs());
}

absl::StatusOr<double> Trainer::LossOn(int64_t step) {
  OCTET_ASSIGN_OR_RETURN(const v1::EvalSetReport measured,
                         Measure(*inputs_.data.train, steps_.SamplesOf(step)));
  return measured.loss();
}

absl::Status Trainer::Evaluate(v1::StepReport& report) {
  const TrainingData& data = inputs_.data;
  double losses = 0;
  double hits = 0;
  double terms = 0;
  for (const EvalSet& set : data.eval_sets) {
    v1::EvalSetReport& entry = *report.add_eval_sets();
    entry.set_name(set.name);
    const std::span<const int64_t> samples = data.EvalSamplesOf(set);
    if (samples.empty()) continue;
    OCTET_ASSIGN_OR_RETURN(const v1::EvalSetReport measured, Measure(*data.eval, samples));
    entry.MergeFrom(measured);
    const auto count =
        static_cast<double>(data.has_pairs ? std::ssize(samples) : entry.target_tokens());
    losses += entry.loss() * count;
    hits += entry.accuracy() * count;
    terms += count;
  }
  report.set_eval_loss(losses / terms);
  report.set_eval_accuracy(hits / terms);
  return absl::OkStatus();
}

absl::StatusOr<v1::EvalSetReport> Trainer::Measure(const Dataset& dataset,
                                                   std::span<const int64_t> samples) {
  v1::EvalSetReport report;
  if (inputs_.data.has_pairs) {
    OCTET_ASSIGN_OR_RETURN(const Logprobs logprobs, engine_->Score(dataset, samples));
    const PairsResult means =
        PreferencePairs(dataset, samples, inputs_.spec.objective().beta(), reference_)
            .ResultOf(logprobs);
    report.set_loss(means.loss);
    report.set_accuracy(means.reward_accuracy);
    report.set_target_tokens(means.targets);
    report.set_reward_margin(means.reward_margin);
    report.set_reward_accuracy(means.reward_accuracy);
  } else {
    const std::optional<Masking>& masking = inputs_.data.masking;
    OCTET_ASSIGN_OR_RETURN(
        const PassResult result,
        masking ? engine_->Evaluate(MaskedSamples(dataset, *masking, kEvaluationEpoch), samples)
                : engine_->Evaluate(dataset, samples));
    report.set_loss(result.loss);
    report.set_accuracy(static_cast<double>(result.hits) / result.targets);
    report.set_target_tokens(result.targets);
  }
  OCTET_RETURN_IF_ERROR(inputs_.data.read_failure->status());
  return report;
}

}  // namespace octet
