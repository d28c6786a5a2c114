#include "worker/job/metrics_log.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "common/spec/json.h"
#include "worker/tracking/metrics_lines.h"
#include "worker/tracking/unwritten.h"

namespace octet {
namespace {

nlohmann::ordered_json TrainingFields(const v1::StepReport& report) {
  return {{"step", report.step()},
          {"loss", report.loss()},
          {"grad_norm", report.grad_norm()},
          {"learning_rate", report.learning_rate()},
          {"tokens", report.tokens()},
          {"target_tokens", report.target_tokens()},
          {"padding_tokens", report.padding_tokens()},
          {"samples", report.samples()},
          {"seconds", report.seconds()},
          {"loss_scale", report.loss_scale()},
          {"skipped", report.skipped()}};
}

std::string MetricsLine(const v1::StepReport& report) {
  nlohmann::ordered_json line = {{"step", report.step()}};
  if (report.samples() > 0) line = TrainingFields(report);
  if (report.has_reward_margin()) {
    line["reward_margin"] = report.reward_margin();
    line["reward_accuracy"] = report.reward_accuracy();
  }
  if (report.has_balance_loss()) line["balance_loss"] = report.balance_loss();
  for (const auto& [layer, load] :
       std::map<int, double>(report.expert_load().begin(), report.expert_load().end()))
    line["expert_load"][std::to_string(layer)] = load;
  if (report.has_eval_loss()) {
    line["eval_loss"] = report.eval_loss();
    line["eval_accuracy"] = report.eval_accuracy();
  }
  for (const v1::EvalSetReport& set : report.eval_sets()) {
    line["eval_sets"].push_back(nlohmann::ordered_json::parse(ToJson(set)));
  }
  return line.dump() + "\n";
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsLog>> MetricsLog::Continue(const Claim& claim,
                                                                 const std::filesystem::path& path,
                                                                 int64_t step) {
  std::unique_ptr<MetricsLog> log(new MetricsLog);
  log->path_ = path;
  const absl::StatusOr<std::string> before = ReadFile(path);
  if (!before.ok() && !absl::IsNotFound(before.status())) return before.status();
  int64_t previous = 0;
  for (const auto& [own, line] :
       tracking::LinesByStep(before.ok() ? *before : std::string_view(), step)) {
    log->unwritten_ += log->last_line_ = std::string(line) + '\n';
    if (previous > 0 && own > previous + 1) {
      spdlog::warn("{} is damaged: it has no line between steps {} and {}", path.string(), previous,
                   own);
    }
    previous = own;
  }
  log->events_.emplace(claim, path.parent_path() / "tensorboard", log->unwritten_);
  // Opened on the stage, since by its final name it might already be a successor's.
  const std::filesystem::path draft = claim.stage() / path.filename();
  OCTET_ASSIGN_OR_RETURN(log->file_,
                         Descriptor::Open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND));
  OCTET_RETURN_IF_ERROR(log->Sync());
  OCTET_RETURN_IF_ERROR(claim.Publish(draft, path));
  log->NoteEvents(log->events_->Flush());
  return log;
}

void MetricsLog::NoteEvents(const absl::Status& status) {
  if (!std::exchange(events_behind_, !status.ok()) && !status.ok()) {
    spdlog::warn("TensorBoard's file is behind: {}", std::string(status.message()));
  }
}

void MetricsLog::Append(const v1::StepReport& report) {
  const std::lock_guard lock(mutex_);
  if (report.samples() == 0 && !last_line_.empty()) return;
  const bool was_behind = !unwritten_.empty();
  unwritten_ += last_line_ = MetricsLine(report);
  NoteEvents(events_->Append(last_line_));
  if (const absl::Status status = Flush(); !status.ok() && !was_behind) {
    spdlog::warn("{}; training goes on, and its lines follow once there is room",
                 std::string(status.message()));
  }
}

absl::Status MetricsLog::Flush() { return tracking::WriteUnwritten(unwritten_, file_, path_); }

absl::Status MetricsLog::Sync() {
  {
    const std::lock_guard lock(mutex_);
    OCTET_RETURN_IF_ERROR(Flush());
  }
  return fsync(file_.get()) == 0 ? absl::OkStatus() : FileError("write", path_);
}

std::string MetricsLog::LastLine(int64_t least_step) {
  const std::lock_guard lock(mutex_);
  if (!last_line_.empty() && tracking::StepOf(last_line_) >= least_step) return last_line_;
  return absl::StrCat(R"({"step":)", least_step, "}\n");
}

}  // namespace octet
