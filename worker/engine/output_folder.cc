#include "worker/engine/output_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/json_object.h"
#include "common/spec/json.h"
#include "common/spec/reader.h"
#include "common/spec/spec.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSpecFile = "job.json";
constexpr const char* kInputsFile = "inputs.json";
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kResultFile = "result.json";

absl::Status Occupied(const fs::path& folder, const std::string& by) {
  return absl::AlreadyExistsError(absl::StrCat("output_dir ", folder.string(), " ", by,
                                               "; choose another folder, or move this one away"));
}

// What identifies each input, by its name. A path need not be UTF-8, and JSON must be.
nlohmann::json Fingerprints(const Inputs& inputs) {
  nlohmann::json prints = nlohmann::json::object();
  for (const DataFile& file : inputs.data.files) prints[file.path.string()] = file.hash;
  if (!inputs.model.commit.empty()) prints[inputs.spec.model().path()] = inputs.model.commit;
  return nlohmann::json::parse(
      prints.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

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

}  // namespace

absl::StatusOr<OutputFolder> OutputFolder::Claim(const v1::JobSpec& spec) {
  OutputFolder folder;
  folder.path_ = spec.output_dir();
  std::error_code ignored;
  const bool missing = !fs::exists(folder.path_, ignored);
  OCTET_RETURN_IF_ERROR(At("output_dir", MakeFolders(folder.path_)));
  OCTET_ASSIGN_OR_RETURN(folder.lock_, Descriptor::Open(folder.path_, O_RDONLY | O_DIRECTORY));
  // Some network file systems cannot lock a folder, which is no reason to refuse the job.
  if (flock(folder.lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return Occupied(folder.path_, "is in use by a running job");
  }
  folder.created_ = missing;
  OCTET_RETURN_IF_ERROR(folder.Inspect(spec));
  if (!folder.finished_ && access(folder.path_.c_str(), W_OK) != 0) {
    return FileError("write to output_dir", folder.path_);
  }
  return folder;
}

OutputFolder::~OutputFolder() {
  // This removes only an empty folder.
  if (created_ && lock_.get() >= 0) rmdir(path_.c_str());
}

absl::Status OutputFolder::Inspect(const v1::JobSpec& spec) {
  std::error_code ignored;
  if (fs::is_empty(path_, ignored)) return absl::OkStatus();
  if (!fs::exists(path_ / kSpecFile, ignored)) return Occupied(path_, "holds other files");

  OCTET_ASSIGN_OR_RETURN(const v1::JobSpec recorded, LoadSpec(path_ / kSpecFile));
  if (const std::vector<std::string> fields = TrainingDifferences(recorded, spec);
      !fields.empty()) {
    return Occupied(path_, "holds a run that differs in " + absl::StrJoin(fields, ", "));
  }
  finished_ = fs::exists(path_ / kResultFile, ignored) || fs::exists(model_folder(), ignored);
  const bool has_steps =
      fs::exists(path_ / kMetricsFile, ignored) && !fs::is_empty(path_ / kMetricsFile, ignored);
  if (has_steps && !finished_) return Occupied(path_, "holds a run that did not finish");
  return absl::OkStatus();
}

absl::Status OutputFolder::CheckSameInputs(const Inputs& inputs) const {
  OCTET_ASSIGN_OR_RETURN(const nlohmann::json before, ReadJsonObject(path_ / kInputsFile));
  const nlohmann::json now = Fingerprints(inputs);
  for (const nlohmann::json* side : {&before, &now}) {
    for (const auto& entry : side->items()) {
      const std::string& name = entry.key();
      if (before.value(name, nlohmann::json()) == now.value(name, nlohmann::json())) continue;
      return Occupied(path_, absl::StrCat("holds a run on other input: ", name,
                                          " has since been changed, added or removed"));
    }
  }
  return absl::OkStatus();
}

absl::Status OutputFolder::Begin(const v1::JobSpec& resolved, const Inputs& inputs) {
  OCTET_RETURN_IF_ERROR(WriteFileAtomically(path_ / kSpecFile, ToJson(resolved) + "\n"));
  OCTET_RETURN_IF_ERROR(
      WriteFileAtomically(path_ / kInputsFile, Fingerprints(inputs).dump(2) + "\n"));
  OCTET_ASSIGN_OR_RETURN(metrics_,
                         Descriptor::Open(path_ / kMetricsFile, O_WRONLY | O_CREAT | O_APPEND));
  return absl::OkStatus();
}

absl::Status OutputFolder::Append(const v1::StepReport& report) {
  return WriteAll(metrics_.get(), MetricsLine(report), path_ / kMetricsFile);
}

absl::Status OutputFolder::CommitModel(
    const std::function<absl::Status(const std::filesystem::path&)>& write) {
  const fs::path draft = path_ / "model.partial";
  OCTET_RETURN_IF_ERROR(MakeFolders(draft));
  OCTET_RETURN_IF_ERROR(write(draft));
  if (rename(draft.c_str(), model_folder().c_str()) != 0) return FileError("rename", draft);
  return absl::OkStatus();
}

absl::Status OutputFolder::Finish(const v1::StepReport& last) {
  if (fsync(metrics_.get()) != 0) return FileError("write", path_ / kMetricsFile);
  return WriteFileAtomically(path_ / kResultFile, MetricsLine(last));
}

}  // namespace octet
