#include "worker/job/training_loop.h"

#include <spdlog/spdlog.h>

#include <chrono>
#include <optional>

#include "common/spec/meaning.h"
#include "common/task.h"
#include "worker/job/best_step.h"
#include "worker/job/checkpointer.h"
#include "worker/job/divergence.h"
#include "worker/job/exporter.h"
#include "worker/job/full_disk.h"
#include "worker/job/resume.h"
#include "worker/job/step_report.h"

namespace octet {
namespace {

using Clock = std::chrono::steady_clock;

std::optional<double> EvalLossOf(const v1::StepReport& report) {
  return report.has_eval_loss() ? std::optional(report.eval_loss()) : std::nullopt;
}

// Writes the model, unless the data is synthetic, and marks the output folder as finished.
absl::Status Export(const Attempt& attempt, Trainer& trainer, int64_t step) {
  OutputFolder* const output = attempt.output;
  Exporter exporter(attempt, trainer);
  if (output == nullptr) return exporter.Serve();
  absl::Status status;
  if (!attempt.start.spec().data().synthetic()) {
    status = output->CommitModel(
        step, [&](const std::filesystem::path& folder) { return exporter.Write(folder); });
  }
  if (status.ok()) status = output->Finish();
  if (!IsCollectiveFailure(status)) status.Update(exporter.End());
  return status;
}

class Loop {
 public:
  Loop(const Attempt& attempt, Trainer& trainer, const Position& from)
      : attempt_(attempt),
        trainer_(trainer),
        spec_(trainer.plan().spec()),
        skips_(from.skips_in_a_row),
        best_(from.best) {
    if (IsLast(from.step)) {
      saved_ = true;
    } else if (HasCheckpoints(spec_) && !spec_.data().synthetic()) {
      saver_.emplace(attempt, trainer);
    }
  }

  // Whether training is over after `step`, the latest that ran.
  bool IsLast(int64_t step) const {
    return step == trainer_.plan().total_steps() || IsOutOfPatience(best_, spec_.eval().patience());
  }

  // `step` is the one that the job's first follows.
  absl::Status EvaluateStart(int64_t step) {
    v1::StepReport report;
    report.set_step(step);
    OCTET_RETURN_IF_ERROR(Evaluate(report));
    NoteEvaluation(report, /*step=*/0, best_);
    if (attempt_.output == nullptr) return absl::OkStatus();
    spdlog::info("before training  eval loss {:.4f}  accuracy {:.4f}", report.eval_loss(),
                 report.eval_accuracy());
    return attempt_.output->Append(report);
  }

  // Returns whether the job goes on.
  absl::StatusOr<bool> Step(int64_t step) {
    v1::RankEvent event;
    v1::StepReport& report = *event.mutable_step();
    OCTET_ASSIGN_OR_RETURN(report, trainer_.Step(step));
    bool is_best = false;
    if (trainer_.EvaluatesAfter(step)) {
      OCTET_RETURN_IF_ERROR(Evaluate(report));
      is_best = NoteEvaluation(report, step, best_);
    }
    if (attempt_.output != nullptr) OCTET_RETURN_IF_ERROR(attempt_.output->Append(report));
    CountSkips(report);
    eval_loss_ = EvalLossOf(report);

    const uint32_t flags = attempt_.world.flags();
    const absl::Status diverged = IsLast(step)
                                      ? CheckFinalWeights(trainer_, step, skips_, eval_loss_)
                                      : CheckSkips(step, skips_);
    const bool ends = !diverged.ok() || IsLast(step) || (flags & Signals::kStop) != 0;
    const bool must_save = ends || (is_best && spec_.eval().export_best());
    if (diverged.ok()) OCTET_RETURN_IF_ERROR(SaveIfDue(flags, must_save, report));
    // Before its checkpoint is committed, after which no attempt reports this step again.
    attempt_.emit(event);

    if (saver_ && absl::IsAborted(diverged)) OCTET_RETURN_IF_ERROR(saver_->Finish());
    OCTET_RETURN_IF_ERROR(diverged);
    if (saver_ && !ends && !trainer_.layout().snapshots) OCTET_RETURN_IF_ERROR(saver_->Collect());
    return !ends;
  }

  // Sees to the save of the last step that ran, and to the export if that is the job's last.
  absl::StatusOr<TrainingEnd> End(int64_t step) {
    bool is_retry = false;
    int64_t exported = step;
    bool needs_best = IsLast(step) && spec_.eval().export_best() && best_ && best_->step != step;
    const auto write = [&]() -> absl::Status {
      if (saver_) OCTET_RETURN_IF_ERROR(FinishLastSave(step, std::exchange(is_retry, true)));
      // An export is smaller than a checkpoint, and may fit where that did not. But that of the
      // best step would overwrite the state that is still to be saved.
      const bool needs_save = !IsLast(step) || needs_best;
      if (needs_save && saver_ && IsDiskFull(saver_->outcome())) return saver_->outcome();
      if (std::exchange(needs_best, false)) {
        OCTET_ASSIGN_OR_RETURN(exported, LoadBest());
      }
      return IsLast(step) ? Export(attempt_, trainer_, exported) : absl::OkStatus();
    };
    const absl::StatusOr<bool> written = RetryWhileDiskIsFull(
        attempt_.world, attempt_.progress, {.write = write, .may_stop = [this] { return saved_; }});
    // What befalls another rank after that no longer matters.
    if (attempt_.output != nullptr && attempt_.output->finished())
      return TrainingEnd{step, true, exported};
    OCTET_RETURN_IF_ERROR(written.status());
    return TrainingEnd{step, *written && IsLast(step), exported};
  }

 private:
  absl::Status StartSave(int64_t step) {
    Position position = trainer_.PositionAfter(step);
    position.skips_in_a_row = skips_;
    position.best = best_;
    return saver_->Start(position, eval_loss_);
  }

  absl::Status FinishLastSave(int64_t step, bool start_again) {
    attempt_.progress("saving a checkpoint", 0, 0, "bytes");
    if (start_again) OCTET_RETURN_IF_ERROR(StartSave(step));
    OCTET_RETURN_IF_ERROR(saver_->FinishOnAllRanks());
    saved_ = saver_->outcome().ok();
    // The export may need the snapshot's memory.
    if (saved_) saver_.reset();
    return absl::OkStatus();
  }

  // Returns its step.
  absl::StatusOr<int64_t> LoadBest() {
    saver_.reset();
    OCTET_ASSIGN_OR_RETURN(const std::optional<StoredCheckpoint> best,
                           OpenCheckpoint(attempt_, kBestCheckpoint, trainer_.inputs()));
    OCTET_RETURN_IF_ERROR(trainer_.Load(best ? &*best : nullptr, attempt_.progress));
    return best ? best->manifest().position.step : 0;
  }

  absl::Status Evaluate(v1::StepReport& report) {
    attempt_.progress("evaluating", 0, 0, "tokens");
    const Clock::time_point begin = Clock::now();
    OCTET_RETURN_IF_ERROR(trainer_.Evaluate(report));
    report.mutable_phase_seconds()->set_eval(SecondsSince(begin));
    return absl::OkStatus();
  }

  // Steps do not count while the loss scale is finding its level.
  void CountSkips(const v1::StepReport& report) {
    skips_ = report.skipped() && !trainer_.overflowed() ? skips_ + 1 : 0;
    if (attempt_.output != nullptr && trainer_.overflowed()) {
      spdlog::info("step {} overflowed at the loss scale {} and changed nothing", report.step(),
                   report.loss_scale());
    } else if (attempt_.output != nullptr && report.skipped()) {
      spdlog::warn("step {} was not finite and changed nothing", report.step());
    }
  }

  absl::Status SaveIfDue(uint32_t flags, bool must_save, v1::StepReport& report) {
    const bool asked = (flags & Signals::kSave) != 0;
    if (asked) attempt_.signals.flags &= ~Signals::kSave;
    if (!saver_) {
      if (asked) RefuseSave(report.step());
      return absl::OkStatus();
    }
    const Clock::time_point begin = Clock::now();
    if (saver_->IsDueAfter(report.step(), skips_ == 0) || asked || must_save) {
      OCTET_RETURN_IF_ERROR(StartSave(report.step()));
      report.mutable_phase_seconds()->set_checkpoint(SecondsSince(begin));
    } else if ((flags & Signals::kWriting) == 0) {
      OCTET_RETURN_IF_ERROR(saver_->Collect());
    }
    return absl::OkStatus();
  }

  void RefuseSave(int64_t step) const {
    v1::RankEvent event;
    event.mutable_checkpoint()->set_step(step);
    event.mutable_checkpoint()->set_problem(
        HasCheckpoints(spec_) ? "nothing is saved for synthetic data" : kCheckpointsAreOff);
    attempt_.emit(event);
  }

  const Attempt& attempt_;
  Trainer& trainer_;
  const v1::JobSpec& spec_;
  int64_t skips_;
  std::optional<BestStep> best_;
  // Measured after the last step that ran.
  std::optional<double> eval_loss_;
  // The attempt has run its last step, and a checkpoint holds that.
  bool saved_ = false;
  std::optional<Checkpointer> saver_;
};

}  // namespace

absl::StatusOr<TrainingEnd> Train(const Attempt& attempt, Trainer& trainer, const Position& from,
                                  bool is_first) {
  int64_t step = from.step;
  Loop loop(attempt, trainer, from);
  bool goes_on = !loop.IsLast(step);
  if (!goes_on) {
    OCTET_RETURN_IF_ERROR(CheckFinalWeights(trainer, step, from.skips_in_a_row, std::nullopt));
  } else if (is_first && trainer.plan().spec().eval().at_start()) {
    OCTET_RETURN_IF_ERROR(loop.EvaluateStart(step));
  }
  while (goes_on) {
    OCTET_ASSIGN_OR_RETURN(goes_on, loop.Step(++step));
  }
  return loop.End(step);
}

}  // namespace octet
