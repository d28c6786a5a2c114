#include "worker/job/metrics_log.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "common/json_object.h"

namespace octet {
namespace {

std::string MetricsLine(const v1::StepReport& report) {
  nlohmann::ordered_json line = {{"step", report.step()},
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
  if (report.has_eval_loss()) line["eval_loss"] = report.eval_loss();
  return line.dump() + "\n";
}

// 0 for a line that is no step's.
int64_t StepOf(std::string_view line) {
  const nlohmann::json step =
      ParseJsonObject(line).value_or(nlohmann::json::object()).value("step", nlohmann::json());
  return step.is_number_integer() ? step.get<int64_t>() : 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsLog>> MetricsLog::Continue(const Claim& claim,
                                                                 const std::filesystem::path& path,
                                                                 int64_t step) {
  std::unique_ptr<MetricsLog> log(new MetricsLog);
  log->path_ = path;
  const absl::StatusOr<std::string> before = ReadFile(path);
  if (!before.ok() && !absl::IsNotFound(before.status())) return before.status();
  std::string_view rest = before.ok() ? *before : std::string_view();
  int64_t last = 0;
  for (size_t end = 0; (end = rest.find('\n')) != std::string_view::npos;
       rest.remove_prefix(end + 1)) {
    const std::string_view line = rest.substr(0, end + 1);
    const int64_t own = StepOf(line);
    if (own <= last || own > step) continue;
    last = own;
    log->unwritten_ += log->last_line_ = line;
  }
  log->events_.emplace(claim, path.parent_path() / "tensorboard", log->unwritten_);
  // Opened on the stage, since by its final name it might already be a successor's.
  const std::filesystem::path draft = claim.stage() / path.filename();
  OCTET_ASSIGN_OR_RETURN(log->file_, Descriptor::Open(draft, O_WRONLY | O_CREAT | O_APPEND));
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
  const bool was_behind = !unwritten_.empty();
  unwritten_ += last_line_ = MetricsLine(report);
  NoteEvents(events_->Append(last_line_));
  if (const absl::Status status = Flush(); !status.ok() && !was_behind) {
    spdlog::warn("{}; training goes on, and its lines follow once there is room",
                 std::string(status.message()));
  }
}

absl::Status MetricsLog::Flush() {
  while (!unwritten_.empty()) {
    const ssize_t count = write(file_.get(), unwritten_.data(), unwritten_.size());
    if (count >= 0) unwritten_.erase(0, count);
    if (count < 0 && errno != EINTR) return FileError("write", path_);
  }
  return absl::OkStatus();
}

absl::Status MetricsLog::Sync() {
  {
    const std::lock_guard lock(mutex_);
    OCTET_RETURN_IF_ERROR(Flush());
  }
  return fsync(file_.get()) == 0 ? absl::OkStatus() : FileError("write", path_);
}

std::string MetricsLog::last_line() {
  const std::lock_guard lock(mutex_);
  return last_line_;
}

}  // namespace octet
