#include "worker/engine/job.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <chrono>
#include <future>
#include <mutex>
#include <optional>
#include <set>

#include "absl/strings/str_format.h"
#include "common/printable.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda_plugin.h"
#include "worker/engine/bench.h"
#include "worker/engine/muster.h"
#include "worker/engine/output_folder.h"
#include "worker/engine/preview.h"
#include "worker/engine/trainer.h"

namespace octet {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kMostSkipsInARow = 10;

// Reports a new activity at once, and its progress ten times a second.
ProgressFn ProgressEvents(const EventFn& emit) {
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

// Returns the last step's report. Only rank 0 has an `output`.
absl::StatusOr<v1::StepReport> Train(Trainer& trainer, std::optional<OutputFolder>& output,
                                     const ProgressFn& progress, const EventFn& emit) {
  const int64_t steps = trainer.plan().total_steps();
  v1::RankEvent event;
  v1::StepReport& report = *event.mutable_step();
  for (int64_t step = 1, skips = 0; step <= steps; ++step) {
    OCTET_ASSIGN_OR_RETURN(report, trainer.Step(step));
    if (trainer.EvaluatesAfter(step)) {
      progress("evaluating", 0, 0, "tokens");
      const Clock::time_point begin = Clock::now();
      OCTET_ASSIGN_OR_RETURN(const double loss, trainer.Evaluate());
      report.set_eval_loss(loss);
      report.mutable_phase_seconds()->set_eval(
          std::chrono::duration<double>(Clock::now() - begin).count());
    }
    if (output) OCTET_RETURN_IF_ERROR(output->Append(report));
    emit(event);

    skips = report.skipped() ? skips + 1 : 0;
    if (output && report.skipped())
      spdlog::warn("step {} was not finite and changed nothing", step);
    if (skips == std::min(kMostSkipsInARow, steps)) {
      return absl::AbortedError(absl::StrFormat(
          "steps %d to %d were not finite; lower optimizer.learning_rate, or check the weights",
          step - skips + 1, step));
    }
  }
  return report;
}

v1::RankResult FailureOf(const v1::RankStart& start, Store* store, const absl::Status& status) {
  const std::string message = Printable({status.message().data(), status.message().size()});
  v1::RankResult result;
  v1::Failure& failure = *result.mutable_failure();
  if (IsCollectiveFailure(status)) {
    failure = BlameForCollective(start, *store, message);
    return result;
  }
  failure.set_message(message);
  failure.set_code(IsInputError(status)      ? v1::ERROR_CODE_INVALID_INPUT
                   : absl::IsAborted(status) ? v1::ERROR_CODE_DIVERGED
                                             : v1::ERROR_CODE_SYSTEM);
  return result;
}

void Announce(const v1::RankStart& start, const Inputs& inputs, const Grid& grid) {
  for (const auto* notices : {&inputs.config.notices, &inputs.data.notices}) {
    for (const std::string& notice : *notices) spdlog::info(notice);
  }
  if (grid.nodes > 1 &&
      std::set(start.nodes().begin(), start.nodes().end()).size() != size_t(grid.nodes)) {
    spdlog::info("the nodes have unequal numbers of ranks, and count as {} nodes of {}", grid.nodes,
                 grid.node_ranks);
  }
}

// Returns the summary. Only rank 0 has an `output`.
absl::StatusOr<std::string> TrainAndExport(const v1::RankStart& start, const Inputs& inputs,
                                           Backend& backend, Gang& gang,
                                           std::optional<OutputFolder>& output,
                                           const EventFn& emit) {
  const ProgressFn progress = ProgressEvents(emit);
  OCTET_ASSIGN_OR_RETURN(const auto trainer, Trainer::Create(inputs, backend, progress, &gang));
  if (output) {
    OCTET_RETURN_IF_ERROR(output->Begin(trainer->plan().spec(), inputs));
    Announce(start, inputs, gang.grid());
  }
  OCTET_RETURN_IF_ERROR(CheckSharedFolder(start, gang, start.spec().output_dir()));
  v1::RankEvent event;
  *event.mutable_plan() = trainer->plan();
  emit(event);

  OCTET_ASSIGN_OR_RETURN(const v1::StepReport last, Train(*trainer, output, progress, emit));
  if (start.spec().data().synthetic()) {
    OCTET_RETURN_IF_ERROR(gang.Synchronize());
    if (output) OCTET_RETURN_IF_ERROR(output->Finish(last));
    return std::string("no model is saved for synthetic data");
  }
  if (!output) {
    OCTET_RETURN_IF_ERROR(trainer->ServeExport());
    return std::string();
  }
  OCTET_RETURN_IF_ERROR(output->CommitModel(
      [&](const std::filesystem::path& folder) { return trainer->Export(folder, progress); }));
  OCTET_RETURN_IF_ERROR(output->Finish(last));
  return "the model is in " + output->model_folder().string();
}

// Returns the summary.
absl::StatusOr<std::string> Run(const v1::RankStart& start, const EventFn& emit, Store* store) {
  const EventFn report = start.rank() == 0 ? emit : [](const v1::RankEvent&) {};
  const ProgressFn progress = ProgressEvents(report);
  std::optional<OutputFolder> output;
  if (start.rank() == 0) {
    OCTET_ASSIGN_OR_RETURN(OutputFolder claimed, OutputFolder::Claim(start.spec()));
    output.emplace(std::move(claimed));
  }
  const bool finished_here = output && output->finished();
  ChooseInterface(start);
  // Opening a GPU takes about as long as reading small inputs, and belongs to this thread.
  auto loading = std::async(std::launch::async, LoadInputs, start.spec(), start.threads(),
                            std::cref(progress));
  absl::StatusOr<std::unique_ptr<Backend>> backend = OpenBackend(start);
  if (!backend.ok() && finished_here && start.world_size() <= 1) backend = MakeCpuBackend(1);
  if (!backend.ok()) {
    OCTET_RETURN_IF_ERROR(loading.get().status());
    return backend.status();
  }

  std::mutex giving_up;
  const auto give_up = [&](const absl::Status& status) {
    const std::lock_guard lock(giving_up);
    v1::RankEvent event;
    *event.mutable_result() = FailureOf(start, store, status);
    emit(event);
    _exit(1);
  };
  OCTET_ASSIGN_OR_RETURN(const auto gang, JoinGang(start, **backend, store, give_up));
  OCTET_ASSIGN_OR_RETURN(const Inputs inputs, AwaitInputs(start, *gang, loading));
  if (finished_here) OCTET_RETURN_IF_ERROR(output->CheckSameInputs(inputs));
  OCTET_ASSIGN_OR_RETURN(const std::vector<int> finished, gang->ExchangeOne<int>(finished_here));

  std::string summary = "already finished: " + start.spec().output_dir();
  if (finished.front() == 0) {
    OCTET_ASSIGN_OR_RETURN(summary,
                           TrainAndExport(start, inputs, **backend, *gang, output, report));
  }
  TakeLeave(start, store);
  return summary;
}

absl::StatusOr<v1::RankResult> RunTask(const v1::RankStart& start, const ProgressFn& progress) {
  v1::RankResult result;
  if (start.task().has_preview()) {
    OCTET_ASSIGN_OR_RETURN(
        *result.mutable_preview(),
        MakePreview(start.spec(), start.task().preview(), start.threads(), progress));
    return result;
  }
  OCTET_ASSIGN_OR_RETURN(Inputs inputs, LoadInputs(start.spec(), start.threads(), progress));
  OCTET_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, OpenBackend(start));
  OCTET_ASSIGN_OR_RETURN(*result.mutable_bench(),
                         RunBench(std::move(inputs), start.task().bench(), *backend, progress));
  return result;
}

}  // namespace

v1::RankResult RunJob(const v1::RankStart& start, const EventFn& emit, Store* store) {
  if (start.task().kind_case() != v1::Task::KIND_NOT_SET) {
    const absl::StatusOr<v1::RankResult> answer = RunTask(start, ProgressEvents(emit));
    return answer.ok() ? *answer : FailureOf(start, store, answer.status());
  }
  const absl::StatusOr<std::string> summary = Run(start, emit, store);
  if (!summary.ok()) return FailureOf(start, store, summary.status());
  v1::RankResult result;
  result.set_summary(*summary);
  return result;
}

}  // namespace octet
