#include "worker/engine/job.h"

#include <spdlog/spdlog.h>

#include <chrono>
#include <future>

#include "absl/strings/str_format.h"
#include "common/printable.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda_plugin.h"
#include "worker/engine/output_folder.h"
#include "worker/engine/trainer.h"

namespace octet {
namespace {

constexpr int64_t kMostSkipsInARow = 10;

// Reports a new activity at once, and its progress ten times a second.
ProgressFn ProgressEvents(const EventFn& emit) {
  using Clock = std::chrono::steady_clock;
  return [&emit, current = std::string(), next = Clock::time_point()](
             const std::string& activity, int64_t done, int64_t total,
             const std::string& unit) mutable {
    if (activity == current && Clock::now() < next) return;
    current = activity;
    next = Clock::now() + std::chrono::milliseconds(100);
    v1::RankEvent event;
    v1::Progress& progress = *event.mutable_progress();
    progress.set_activity(activity);
    progress.set_done(done);
    progress.set_total(total);
    progress.set_unit(unit);
    emit(event);
  };
}

absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const v1::RankStart& start) {
  if (start.has_gpu()) return OpenCudaBackend({start.gpu(), CacheFolder()});
  return MakeCpuBackend(start.threads());
}

// Returns the last step's report.
absl::StatusOr<v1::StepReport> Train(Trainer& trainer, OutputFolder& output,
                                     const ProgressFn& progress, const EventFn& emit) {
  const int64_t steps = trainer.plan().total_steps();
  v1::RankEvent event;
  v1::StepReport& report = *event.mutable_step();
  for (int64_t step = 1, skips = 0; step <= steps; ++step) {
    OCTET_ASSIGN_OR_RETURN(report, trainer.Step(step));
    if (trainer.EvaluatesAfter(step)) {
      progress("evaluating", 0, 0, "tokens");
      OCTET_ASSIGN_OR_RETURN(const double loss, trainer.Evaluate());
      report.set_eval_loss(loss);
    }
    OCTET_RETURN_IF_ERROR(output.Append(report));
    emit(event);

    skips = report.skipped() ? skips + 1 : 0;
    if (report.skipped()) spdlog::warn("step {} was not finite and changed nothing", step);
    if (skips == std::min(kMostSkipsInARow, steps)) {
      return absl::AbortedError(absl::StrFormat(
          "steps %d to %d were not finite; lower optimizer.learning_rate, or check the weights",
          step - skips + 1, step));
    }
  }
  return report;
}

// Returns the summary.
absl::StatusOr<std::string> Run(const v1::RankStart& start, const EventFn& emit) {
  const ProgressFn progress = ProgressEvents(emit);
  OCTET_ASSIGN_OR_RETURN(OutputFolder output, OutputFolder::Claim(start.spec()));
  // Opening a GPU takes about as long as reading small inputs, and belongs to this thread.
  auto loading = std::async(std::launch::async, LoadInputs, start.spec(), start.threads(),
                            std::cref(progress));
  absl::StatusOr<std::unique_ptr<Backend>> backend = OpenBackend(start);
  OCTET_ASSIGN_OR_RETURN(const Inputs inputs, loading.get());
  if (output.finished()) {
    OCTET_RETURN_IF_ERROR(output.CheckSameInputs(inputs));
    return "already finished: " + start.spec().output_dir();
  }
  OCTET_RETURN_IF_ERROR(backend.status());
  OCTET_ASSIGN_OR_RETURN(const auto trainer, Trainer::Create(inputs, **backend, progress));

  OCTET_RETURN_IF_ERROR(output.Begin(trainer->plan().spec(), inputs));
  for (const auto* notices : {&inputs.config.notices, &inputs.data.notices}) {
    for (const std::string& notice : *notices) spdlog::info(notice);
  }
  v1::RankEvent event;
  *event.mutable_plan() = trainer->plan();
  emit(event);

  OCTET_ASSIGN_OR_RETURN(const v1::StepReport last, Train(*trainer, output, progress, emit));
  if (start.spec().data().synthetic()) {
    OCTET_RETURN_IF_ERROR(output.Finish(last));
    return std::string("no model is saved for synthetic data");
  }
  OCTET_RETURN_IF_ERROR(output.CommitModel(
      [&](const std::filesystem::path& folder) { return trainer->Export(folder, progress); }));
  OCTET_RETURN_IF_ERROR(output.Finish(last));
  return "the model is in " + output.model_folder().string();
}

}  // namespace

v1::RankResult RunJob(const v1::RankStart& start, const EventFn& emit) {
  const absl::StatusOr<std::string> summary = Run(start, emit);
  v1::RankResult result;
  if (summary.ok()) {
    result.set_summary(*summary);
    return result;
  }
  const absl::Status& status = summary.status();
  result.mutable_failure()->set_message(
      Printable({status.message().data(), status.message().size()}));
  result.mutable_failure()->set_code(IsInputError(status)      ? v1::ERROR_CODE_INVALID_INPUT
                                     : absl::IsAborted(status) ? v1::ERROR_CODE_DIVERGED
                                                               : v1::ERROR_CODE_SYSTEM);
  return result;
}

}  // namespace octet
