#include "worker/engine/trainer.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "kernels/transfer.h"
#include "worker/checkpoint/export.h"
#include "worker/engine/initial_weights.h"
#include "worker/engine/planner.h"
#include "worker/engine/step_cost.h"
#include "worker/tokenizer/export.h"
#include "worker/tokenizer/tokenizer.h"

namespace octet {
namespace {

Schedule ScheduleOf(const v1::OptimizerSpec& spec, int64_t steps) {
  const int64_t warmup = spec.has_warmup_ratio()
                             ? static_cast<int64_t>(std::ceil(spec.warmup_ratio() * steps))
                             : spec.warmup_steps();
  return {spec.schedule(), spec.learning_rate(), warmup, steps};
}

int LongestSample(const TrainingData& data, int seq_len) {
  int longest = 0;
  for (const Dataset* dataset : {data.train.get(), data.eval.get()}) {
    for (int64_t i = 0; dataset != nullptr && i < dataset->size() && longest < seq_len; ++i) {
      longest = std::max(longest, dataset->Length(i));
    }
  }
  return longest;
}

}  // namespace

Trainer::Trainer(const Inputs& inputs, Backend& backend)
    : inputs_(inputs),
      backend_(backend),
      steps_(*inputs.data.train, inputs.spec),
      schedule_(ScheduleOf(inputs.spec.optimizer(), steps_.steps())) {
  if (inputs.data.eval) {
    eval_samples_ = EvalSamples(*inputs.data.eval, inputs.spec.eval().max_tokens());
  }
}

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const Inputs& inputs, Backend& backend,
                                                         const ProgressFn& progress) {
  std::unique_ptr<Trainer> trainer(new Trainer(inputs, backend));
  const v1::JobSpec& spec = inputs.spec;
  StepPlan& steps = trainer->steps_;
  const std::vector<int64_t> first_step = steps.SamplesOf(1);
  const Workload workload = {*inputs.data.train, first_step, steps.max_step_tokens(),
                             steps.max_step_samples(),
                             LongestSample(inputs.data, spec.data().seq_len())};
  OCTET_ASSIGN_OR_RETURN(const Layout layout,
                         PlanLayout(spec, inputs.config, inputs.table, workload, backend));

  v1::TrainingPlan& plan = trainer->plan_;
  *plan.mutable_spec() = spec;
  RecordLayout(layout, *plan.mutable_spec());
  plan.mutable_spec()->mutable_resources()->set_device(backend.device().is_gpu() ? "cuda" : "cpu");
  plan.set_parameters(inputs.table.Count());
  plan.set_total_steps(steps.steps());
  plan.set_device_name(backend.device().name);
  plan.set_device_bytes(Engine::PlannedBytes(backend, inputs.config, inputs.table, layout));

  const v1::OptimizerSpec& optimizer = spec.optimizer();
  const auto seed = static_cast<uint64_t>(spec.training().seed());
  const AdamWSettings settings = {optimizer.beta1(),         optimizer.beta2(),
                                  optimizer.epsilon(),       optimizer.weight_decay(),
                                  optimizer.max_grad_norm(), seed};
  OCTET_ASSIGN_OR_RETURN(trainer->engine_,
                         Engine::Create(backend, inputs.config, inputs.table, layout, settings));
  if (inputs.weights) {
    LoadWeights(backend, *inputs.weights, inputs.table, progress, *trainer->engine_);
  } else {
    DrawWeights(backend, inputs.config, inputs.table, seed, *trainer->engine_);
  }
  OCTET_RETURN_IF_ERROR(backend.Synchronize());
  return trainer;
}

absl::StatusOr<v1::StepReport> Trainer::Step(int64_t step) {
  const auto begin = std::chrono::steady_clock::now();
  const Dataset& dataset = *inputs_.data.train;
  const std::vector<int64_t> samples = steps_.SamplesOf(step);
  const double learning_rate = schedule_.LearningRate(step);
  const v1::TrainingSpec& training = inputs_.spec.training();
  const Neftune neftune = Neftune::ForStep(training.neftune_alpha(), training.seed(), step);
  OCTET_ASSIGN_OR_RETURN(const StepResult result,
                         engine_->Step(dataset, samples, learning_rate, neftune));

  v1::StepReport report;
  report.set_step(step);
  report.set_loss(result.loss);
  report.set_grad_norm(result.gradient_norm);
  report.set_learning_rate(learning_rate);
  report.set_tokens(result.tokens);
  report.set_target_tokens(result.targets);
  report.set_padding_tokens(result.padding);
  report.set_samples(std::ssize(samples));
  report.set_loss_scale(1);
  report.set_skipped(result.skipped);
  for (const auto& [role, health] : result.fp8) {
    v1::Fp8Report& fp8 = *report.add_fp8();
    fp8.set_role(role);
    fp8.set_scale(health.smallest_scale);
    fp8.set_saturation_ratio(health.saturation_ratio);
    fp8.set_underflow_ratio(health.underflow_ratio);
  }
  report.set_seconds(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count());
  if (const double peak = backend_.device().peak_flops; peak > 0) {
    report.set_mfu(ModelFlops(inputs_.config, StepShapeOf(dataset, samples)) / report.seconds() /
                   peak);
  }
  return report;
}

bool Trainer::EvaluatesAfter(int64_t step) const {
  const int64_t every = inputs_.spec.eval().every_steps();
  return !eval_samples_.empty() && (step == steps_.steps() || (every > 0 && step % every == 0));
}

absl::StatusOr<double> Trainer::Evaluate() {
  OCTET_ASSIGN_OR_RETURN(const PassResult result,
                         engine_->Evaluate(*inputs_.data.eval, eval_samples_));
  return result.loss;
}

absl::Status Trainer::Export(const std::filesystem::path& folder, const ProgressFn& progress) {
  const DType dtype = plan_.spec().precision().compute() == "fp32" ? DType::kF32 : DType::kBF16;
  const auto read = [this](ParameterId id, int64_t offset, std::span<float> values) {
    return DownloadFloats(backend_, engine_->weight(id).Values(offset, std::ssize(values)), values);
  };
  OCTET_RETURN_IF_ERROR(
      ExportModel(inputs_.model.path, inputs_.table, dtype, read, folder, progress));
  if (inputs_.tokenizer == kBytesTokenizer) OCTET_RETURN_IF_ERROR(SetEosToken(folder, kBytesEos));
  return ExportTokenizer(inputs_.tokenizer, folder);
}

}  // namespace octet
