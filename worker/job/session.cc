#include "worker/job/session.h"

#include <chrono>
#include <cmath>
#include <optional>

#include "absl/strings/str_cat.h"
#include "common/refuse.h"
#include "common/spec/meaning.h"
#include "common/work_count.h"
#include "worker/job/checkpointer.h"
#include "worker/job/endings.h"
#include "worker/job/export_folder.h"
#include "worker/job/full_disk.h"
#include "worker/job/session_batch.h"
#include "worker/job/session_client.h"
#include "worker/job/step_report.h"
#include "worker/planner/step_cost.h"

namespace octet {
namespace {

using Clock = std::chrono::steady_clock;

void Copy(const Logprobs& logprobs, google::protobuf::RepeatedPtrField<v1::SampleLogprobs>& to) {
  for (const auto& [sample, own] : logprobs)
    to.Add()->mutable_values()->Add(own.begin(), own.end());
}

// An error ends the attempt. What the session outlives is a refusal in the answer.
using Answer = absl::StatusOr<v1::SessionAnswer>;

class Session {
 public:
  Session(const Attempt& attempt, Trainer& trainer, int64_t step, bool is_first)
      : attempt_(attempt),
        trainer_(trainer),
        spec_(trainer.plan().spec()),
        limits_{trainer.inputs().config.vocab_size, spec_.data().seq_len()},
        client_(attempt),
        step_(step),
        last_save_(is_first ? 0 : step) {
    if (HasCheckpoints(spec_)) saver_.emplace(attempt, trainer);
  }

  absl::StatusOr<v1::RankResult> Serve() {
    while (true) {
      const Clock::time_point begin = Clock::now();
      OCTET_ASSIGN_OR_RETURN(const v1::SessionCall call, AwaitCall());
      pending_.idle_seconds += SecondsSince(begin);
      const uint32_t flags = attempt_.world.flags();
      if (saver_ && (flags & Signals::kWriting) == 0) OCTET_RETURN_IF_ERROR(saver_->Collect());
      if (call.request_case() != v1::SessionCall::REQUEST_NOT_SET) {
        OCTET_ASSIGN_OR_RETURN(v1::SessionAnswer answer, Run(call));
        const bool is_closed = answer.has_close();
        if (is_first_rank()) client_.Answer(call, std::move(answer));
        if (is_closed) return Closed(/*by_client=*/!call.ticket().empty());
      }
      if ((flags & Signals::kStop) != 0) return Stop();
      if ((flags & Signals::kSave) != 0) OCTET_RETURN_IF_ERROR(SaveOnRequest());
    }
  }

 private:
  // What has happened since the last step.
  struct Pending {
    Clock::time_point begin = Clock::now();
    double idle_seconds = 0;
    int64_t samples = 0;
    double loss = 0;
    StepShape shape;
  };

  bool is_first_rank() const { return attempt_.world.rank() == 0; }
  std::string CheckpointPath() const { return CheckpointFolder(spec_.output_dir()).PathOf(step_); }

  // Returns soon, with an empty call if none has come.
  absl::StatusOr<v1::SessionCall> AwaitCall() {
    // Waiting for the client is no hang.
    NoteWork();
    const std::optional<v1::SessionCall> own = is_first_rank() ? client_.NextCall() : std::nullopt;
    if (attempt_.world.alone()) return own.value_or(v1::SessionCall());
    OCTET_ASSIGN_OR_RETURN(const std::vector<std::string> all,
                           ExchangeTexts(attempt_.world, own ? own->SerializeAsString() : ""));
    v1::SessionCall call;
    call.ParseFromString(all.front());
    return call;
  }

  Answer Run(const v1::SessionCall& call) {
    if (call.has_logprobs()) return Score(call.logprobs());
    if (call.has_forward_backward()) return ForwardBackward(call.forward_backward());
    if (call.has_optim_step()) return Step(call.optim_step());
    if (call.has_checkpoint()) return Checkpoint();
    if (call.has_export_model()) return Export(call.export_model());
    return Close();
  }

  Answer Score(const v1::LogprobsRequest& request) {
    if (const absl::Status fault = CheckSamples(request, limits_); !fault.ok())
      return Refusal(fault);
    const SessionBatch batch(request.samples(), /*first=*/0);
    OCTET_ASSIGN_OR_RETURN(const Logprobs logprobs,
                           trainer_.engine().Score(batch, batch.numbers()));
    v1::SessionAnswer answer;
    Copy(logprobs, *answer.mutable_logprobs()->mutable_logprobs());
    return answer;
  }

  Answer ForwardBackward(const v1::ForwardBackwardRequest& request) {
    if (const absl::Status fault = CheckSamples(request, limits_); !fault.ok())
      return Refusal(fault);
    const SessionBatch batch(request.samples(), pending_.samples);
    const std::vector<int64_t> samples = batch.numbers();
    OCTET_ASSIGN_OR_RETURN(
        const Logprobs logprobs,
        trainer_.engine().AddGradients(batch, samples, batch.ObjectiveOf(request),
                                       trainer_.NoiseOf(step_ + 1), /*last=*/false));
    v1::SessionAnswer answer;
    v1::ForwardBackwardResponse& response = *answer.mutable_forward_backward();
    response.set_loss(batch.LossOf(request, logprobs));
    Copy(logprobs, *response.mutable_logprobs());
    const StepShape shape = StepShapeOf(batch, samples);
    pending_.shape.tokens += shape.tokens;
    pending_.shape.attended_pairs += shape.attended_pairs;
    pending_.samples += std::ssize(samples);
    pending_.loss += response.loss();
    return answer;
  }

  Answer Step(const v1::OptimStepRequest& request) {
    const double rate =
        request.has_learning_rate() ? request.learning_rate() : spec_.optimizer().learning_rate();
    if (rate < 0 || !std::isfinite(static_cast<float>(rate)))
      return Refusal(Refuse("the learning rate is ", rate, "; give a finite number of at least 0"));
    if (pending_.samples == 0) {
      return Refusal(absl::FailedPreconditionError(
          "there are no gradients since the last step; run forward and backward first"));
    }
    OCTET_ASSIGN_OR_RETURN(StepResult result, trainer_.engine().Update(rate));
    const Pending done = std::exchange(pending_, {});
    result.loss = done.loss;
    result.timing.data += done.idle_seconds;
    v1::RankEvent event;
    v1::StepReport& report = *event.mutable_step();
    report = trainer_.ReportOf(result, done.shape, SecondsSince(done.begin));
    report.set_step(++step_);
    report.set_learning_rate(rate);
    report.set_samples(done.samples);
    if (is_first_rank()) OCTET_RETURN_IF_ERROR(attempt_.output->Append(report));
    attempt_.emit(event);
    if (saver_ && saver_->IsDueAfter(step_, !report.skipped())) OCTET_RETURN_IF_ERROR(StartSave());
    v1::SessionAnswer answer;
    *answer.mutable_optim_step()->mutable_report() = report;
    return answer;
  }

  absl::Status StartSave() {
    last_save_ = step_;
    return saver_->Start({.step = step_}, /*eval_loss=*/std::nullopt);
  }

  // The saver's outcome then says whether the last step is on the disk.
  absl::Status Save() {
    OCTET_RETURN_IF_ERROR(saver_->FinishOnAllRanks());
    if (last_save_ == step_ && saver_->outcome().ok()) return absl::OkStatus();
    OCTET_RETURN_IF_ERROR(StartSave());
    return saver_->FinishOnAllRanks();
  }

  v1::SessionAnswer NotSaved() const {
    return Refusal(absl::FailedPreconditionError(absl::StrCat(
        "step ", step_, " was not saved, so the session goes on: ", saver_->outcome().message())));
  }

  Answer Checkpoint() {
    if (!saver_ || step_ == 0) {
      return Refusal(absl::FailedPreconditionError(
          saver_ ? "no step has run, so there is nothing to save" : kCheckpointsAreOff));
    }
    OCTET_RETURN_IF_ERROR(Save());
    if (!saver_->outcome().ok()) return NotSaved();
    v1::SessionAnswer answer;
    v1::CheckpointReport& report = *answer.mutable_checkpoint()->mutable_checkpoint();
    report.set_step(step_);
    report.set_path(CheckpointPath());
    return answer;
  }

  // For CheckpointJob, which waits for a report also if nothing is new.
  absl::Status SaveOnRequest() {
    attempt_.signals.flags &= ~Signals::kSave;
    OCTET_ASSIGN_OR_RETURN(const v1::SessionAnswer answer, Checkpoint());
    v1::RankEvent event;
    *event.mutable_checkpoint() = answer.checkpoint().checkpoint();
    event.mutable_checkpoint()->set_step(step_);
    event.mutable_checkpoint()->set_problem(answer.refusal().message());
    attempt_.emit(event);
    return absl::OkStatus();
  }

  Answer Export(const v1::ExportSessionRequest& request) {
    absl::Status status = ExportTo(attempt_, trainer_, request.folder());
    if (IsCollectiveFailure(status)) return status;
    if (!status.ok()) return Refusal(status);
    v1::SessionAnswer answer;
    answer.mutable_export_model()->set_step(step_);
    return answer;
  }

  Answer Close() {
    if (saver_) OCTET_RETURN_IF_ERROR(Save());
    if (saver_ && !saver_->outcome().ok()) return NotSaved();
    v1::SessionAnswer answer;
    answer.mutable_close()->set_step(step_);
    return answer;
  }

  v1::RankResult Closed(bool by_client) const {
    std::string summary = absl::StrCat("the session was closed after step ", step_);
    if (!by_client) {
      absl::StrAppend(&summary, ", as its client was silent for ",
                      spec_.session().idle_timeout_seconds(), " s");
    }
    if (saver_ && step_ > 0) absl::StrAppend(&summary, "; that step is in ", CheckpointPath());
    if (pending_.samples > 0) absl::StrAppend(&summary, "; later gradients were not applied");
    return Ended(summary);
  }

  absl::StatusOr<v1::RankResult> Stop() {
    const auto write = [this]() -> absl::Status {
      if (!saver_) return absl::OkStatus();
      OCTET_RETURN_IF_ERROR(Save());
      return IsDiskFull(saver_->outcome()) ? saver_->outcome() : absl::OkStatus();
    };
    OCTET_RETURN_IF_ERROR(RetryWhileDiskIsFull(attempt_.world, attempt_.progress,
                                               {.write = write, .may_stop = [] { return false; }})
                              .status());
    return StoppedAfter(step_);
  }

  const Attempt& attempt_;
  Trainer& trainer_;
  const v1::JobSpec& spec_;
  const SampleLimits limits_;
  SessionClient client_;
  int64_t step_;
  // The step of the last save that was started, or that the session resumed from.
  int64_t last_save_;
  Pending pending_;
  std::optional<Checkpointer> saver_;
};

}  // namespace

absl::StatusOr<v1::RankResult> ServeSession(const Attempt& attempt, Trainer& trainer, int64_t step,
                                            bool is_first) {
  return Session(attempt, trainer, step, is_first).Serve();
}

}  // namespace octet
