#include "worker/job/job.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <future>
#include <mutex>
#include <optional>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/backend.h"
#include "worker/host/transport.h"
#include "worker/job/endings.h"
#include "worker/job/full_disk.h"
#include "worker/job/recorded_run.h"
#include "worker/job/reference_pass.h"
#include "worker/job/rendezvous.h"
#include "worker/job/resume.h"
#include "worker/job/session.h"
#include "worker/job/training_loop.h"

namespace octet {
namespace {

void Announce(const Inputs& inputs) {
  for (const auto* notices : {&inputs.config.notices, &inputs.data.notices}) {
    for (const std::string& notice : *notices) spdlog::info(notice);
  }
}

void AnnounceResumption(const Resumption& resumption, Trainer& trainer) {
  const Position& saved = resumption.position;
  spdlog::info("continuing after step {}, from {}", saved.step,
               resumption.checkpoint.path().string());
  if (trainer.inputs().spec.has_session()) return;
  const Position own = trainer.PositionAfter(saved.step);
  if (own.epoch == saved.epoch && own.samples == saved.samples) return;
  spdlog::warn(
      "the checkpoint had used {} samples of epoch {}, but with this job's data and batch, step {} "
      "ends after {} samples of epoch {}, and training goes on from there",
      saved.samples, saved.epoch + 1, saved.step, own.samples, own.epoch + 1);
}

v1::RankResult ResultOf(const Attempt& attempt, const TrainingEnd& end, int64_t total_steps) {
  if (!end.finished) return StoppedAfter(end.step);
  if (attempt.start.spec().data().synthetic()) return Ended("no model is saved for synthetic data");
  if (attempt.output == nullptr) return Ended("");
  std::string summary = "the model";
  if (end.step < total_steps) {
    summary = absl::StrCat("stopped early after step ", end.step, " of ", total_steps,
                           ", since the evaluation loss no longer fell; ", summary);
  }
  if (attempt.start.spec().eval().export_best()) {
    absl::StrAppend(&summary, " of step ", end.exported_step);
  }
  return Ended(absl::StrCat(summary, " is in ", attempt.output->model_folder().string()));
}

absl::StatusOr<v1::RankResult> TrainAndExport(Attempt& attempt, Inputs& inputs) {
  OutputFolder* const output = attempt.output;
  ProcessGroup& world = attempt.world;
  OCTET_ASSIGN_OR_RETURN(attempt.stage,
                         ShareFolder(attempt.start, world, output ? output->stage() : ""));
  OCTET_RETURN_IF_ERROR(
      KeepRecordedPrecision(attempt, output ? output->recorded() : std::nullopt, inputs));
  OCTET_ASSIGN_OR_RETURN(std::optional<Resumption> resumption, FindResumption(attempt, inputs));
  OCTET_ASSIGN_OR_RETURN(const auto trainer,
                         Trainer::Create(inputs, attempt.backend, attempt.progress, &world,
                                         resumption ? &resumption->checkpoint : nullptr));
  const Position from = resumption ? resumption->position : Position();
  const bool is_first = !resumption || !resumption->is_own;
  const auto begin = [&] {
    return output ? output->Begin(trainer->plan().spec(), inputs, from.step) : absl::OkStatus();
  };
  OCTET_ASSIGN_OR_RETURN(const bool has_begun,
                         RetryWhileDiskIsFull(world, attempt.progress, {.write = begin}));
  if (!has_begun || (world.flags() & Signals::kStop) != 0) return StoppedBeforeTraining();
  if (output != nullptr) {
    Announce(inputs);
    if (resumption) AnnounceResumption(*resumption, *trainer);
  }
  attempt.signals.training = true;
  OCTET_ASSIGN_OR_RETURN(const bool has_reference,
                         PrepareReference(attempt, *trainer, trainer->plan().total_steps(),
                                          resumption ? &resumption->checkpoint : nullptr));
  if (!has_reference) return StoppedBeforeTraining();
  // Its files take up room for as long as they are mapped.
  resumption.reset();

  v1::RankEvent event;
  *event.mutable_plan() = trainer->plan();
  *event.mutable_plan()->mutable_transport() = ReportTransport(attempt.start);
  attempt.emit(event);

  if (inputs.spec.has_session()) return ServeSession(attempt, *trainer, from.step, is_first);
  OCTET_ASSIGN_OR_RETURN(const TrainingEnd end, Train(attempt, *trainer, from, is_first));
  return ResultOf(attempt, end, trainer->plan().total_steps());
}

// Only rank 0 has an output folder. Does nothing if that is open.
absl::Status OpenOutput(const v1::RankStart& start, std::unique_ptr<OutputFolder>& output) {
  if (start.rank() != 0 || output != nullptr) return absl::OkStatus();
  OCTET_ASSIGN_OR_RETURN(output,
                         OutputFolder::Open(start.spec(), {start.job_id(), start.attempt()}));
  return absl::OkStatus();
}

// `spec` is the one to load. Without a `task` the job is trained.
absl::StatusOr<v1::RankResult> Run(const v1::RankStart& start, const v1::JobSpec& spec,
                                   const TaskFn& task, const EventFn& emit, Store* store,
                                   Signals& signals, std::unique_ptr<OutputFolder>& output) {
  const EventFn report = start.rank() == 0 ? emit : [](const v1::RankEvent&) {};
  const ProgressFn progress = ProgressEvents(report);
  const auto finished_here = [&] { return output != nullptr && output->finished(); };
  ChooseInterface(start);
  // Opening a GPU takes about as long as reading small inputs, and belongs to this thread.
  auto loading =
      std::async(std::launch::async, LoadInputs, spec, start.threads(), std::cref(progress));
  absl::StatusOr<std::unique_ptr<Backend>> backend = OpenBackend(start);
  if (!backend.ok() && finished_here() && start.world_size() <= 1) backend = MakeCpuBackend(1);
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
  OCTET_ASSIGN_OR_RETURN(const auto world, JoinProcessGroup(start, **backend, store, give_up));
  world->Carry(signals.flags);
  OCTET_ASSIGN_OR_RETURN(std::optional<Inputs> inputs, AwaitInputs(start, *world, loading));
  const auto open = [&] { return OpenOutput(start, output); };
  bool goes_on = inputs.has_value();
  if (goes_on && !task) {
    OCTET_ASSIGN_OR_RETURN(goes_on, RetryWhileDiskIsFull(*world, progress, {.write = open}));
  }
  if (!goes_on) {
    // Loading cannot be interrupted, so each rank's lifeline has to know.
    signals.AskToSave(/*stop=*/true);
    TakeLeave(start, store, /*stopping=*/true);
    return StoppedBeforeTraining();
  }
  *inputs->spec.mutable_model() = start.spec().model();
  if (output != nullptr) OCTET_RETURN_IF_ERROR(output->CheckSameInputs(*inputs));
  OCTET_ASSIGN_OR_RETURN(const std::vector<int> finished, world->ExchangeOne<int>(finished_here()));

  v1::RankResult result = Ended("already finished: " + start.spec().output_dir());
  if (finished.front() == 0) {
    Attempt attempt = {start, **backend, *world, signals, output.get(), report, progress};
    OCTET_ASSIGN_OR_RETURN(result,
                           task ? task(attempt, *inputs) : TrainAndExport(attempt, *inputs));
  }
  TakeLeave(start, store, result.stopped());
  return result;
}

tracking::Ending EndingOf(const absl::StatusOr<v1::RankResult>& result) {
  if (!result.ok()) return tracking::Ending::kFailed;
  return result->stopped() ? tracking::Ending::kStopped : tracking::Ending::kFinished;
}

absl::StatusOr<v1::RankResult> ClaimAndRun(const v1::RankStart& start, const EventFn& emit,
                                           Store* store, Signals& signals) {
  if (start.rank() == 0) OCTET_RETURN_IF_ERROR(tracking::CheckEnvironment(start.spec()));
  std::unique_ptr<OutputFolder> output;
  // The ranks wait for space together, once they have met.
  if (absl::Status opened = OpenOutput(start, output); !IsDiskFull(opened)) {
    OCTET_RETURN_IF_ERROR(opened);
  }
  absl::StatusOr<v1::RankResult> result =
      Run(start, WithRecordedCommit(start.spec()), /*task=*/{}, emit, store, signals, output);
  if (output != nullptr) {
    output->EndTracking(start.spec(), EndingOf(result),
                        [&] { return (signals.flags & Signals::kStop) != 0; });
  }
  // Losing the claim shows as whatever failed for want of the stage.
  if (!result.ok() && output != nullptr) OCTET_RETURN_IF_ERROR(output->CheckClaim());
  return result;
}

}  // namespace

v1::RankResult StoppedBeforeTraining() {
  return Ended("stopped before training", /*stopped=*/true);
}

v1::RankResult RunJob(const v1::RankStart& start, const EventFn& emit, Store* store,
                      Signals* signals) {
  Signals none;
  const absl::StatusOr<v1::RankResult> result =
      ClaimAndRun(start, emit, store, signals == nullptr ? none : *signals);
  return result.ok() ? *result : FailureOf(start, store, result.status());
}

v1::RankResult RunWithInputs(const v1::RankStart& start, const v1::JobSpec& spec,
                             const TaskFn& task, const EventFn& emit, Store* store,
                             Signals& signals) {
  std::unique_ptr<OutputFolder> none;
  const absl::StatusOr<v1::RankResult> result = Run(start, spec, task, emit, store, signals, none);
  return result.ok() ? *result : FailureOf(start, store, result.status());
}

}  // namespace octet
