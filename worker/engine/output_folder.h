#pragma once

#include <filesystem>
#include <functional>

#include "common/files.h"
#include "octet/v1/report.pb.h"
#include "worker/engine/inputs.h"

namespace octet {

// A job's output folder, locked while this object lives. Nothing in it is ever overwritten.
class OutputFolder {
 public:
  // Takes a folder that is missing, empty, or holds a run of this spec which is finished or has no
  // step yet. A missing one is made, and removed again unless Begin is called.
  static absl::StatusOr<OutputFolder> Claim(const v1::JobSpec& spec);

  OutputFolder(OutputFolder&&) = default;
  ~OutputFolder();

  bool finished() const { return finished_; }
  std::filesystem::path model_folder() const { return path_ / "model"; }

  // Refuses inputs other than those which the folder's finished run read.
  absl::Status CheckSameInputs(const Inputs& inputs) const;

  absl::Status Begin(const v1::JobSpec& resolved, const Inputs& inputs);
  absl::Status Append(const v1::StepReport& report);
  // `write` fills a draft folder, which becomes `model/` once it is whole.
  absl::Status CommitModel(const std::function<absl::Status(const std::filesystem::path&)>& write);
  absl::Status Finish(const v1::StepReport& last);

 private:
  OutputFolder() = default;
  absl::Status Inspect(const v1::JobSpec& spec);

  std::filesystem::path path_;
  Descriptor lock_;
  Descriptor metrics_;
  bool created_ = false;
  bool finished_ = false;
};

}  // namespace octet
