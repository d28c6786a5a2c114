#include "worker/job/export_folder.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "common/files.h"
#include "worker/checkpoint/model_files.h"
#include "worker/checkpoint/peft_config.h"
#include "worker/job/exporter.h"
#include "worker/job/rendezvous.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

// Inside the target, which may be a mount point or a working directory and so is never replaced.
constexpr const char* kDraft = ".partial";

absl::Status CheckTarget(const fs::path& folder, const fs::path& output_dir) {
  OCTET_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(folder));
  const auto refuse = [&](const char* why) {
    return absl::AlreadyExistsError(absl::StrCat("cannot export to ", folder.string(), ", which ",
                                                 why, "; choose another folder"));
  };
  if (names == std::vector<std::string>{kDraft}) {
    return refuse("holds an export in .partial that is running or was stopped");
  }
  if (!names.empty()) return refuse("is not empty");
  const bool is_output_dir = IsInside(folder, output_dir) && IsInside(output_dir, folder);
  if (is_output_dir || IsInside(folder, output_dir / "model") ||
      IsInside(folder, output_dir / "checkpoints"))
    return refuse("the job itself writes");
  return absl::OkStatus();
}

// The config goes last, so that nothing loads the folder before it is whole.
absl::Status MoveUp(const fs::path& draft) {
  OCTET_ASSIGN_OR_RETURN(std::vector<std::string> names, ListFolder(draft));
  std::ranges::partition(names, [](const std::string& name) {
    return name != kModelConfigFile && name != kAdapterConfigFile;
  });
  for (const std::string& name : names) {
    const fs::path target = draft.parent_path() / name;
    if (std::rename((draft / name).c_str(), target.c_str()) != 0) return FileError("write", target);
  }
  return SyncFolder(draft.parent_path());
}

absl::Status Write(Exporter& exporter, const fs::path& folder) {
  const fs::path draft = folder / kDraft;
  OCTET_RETURN_IF_ERROR(MakeFolders(draft));
  absl::Status status = exporter.Write(draft);
  if (status.ok()) status = MoveUp(draft);
  std::error_code ignored;
  fs::remove_all(draft, ignored);
  return status;
}

}  // namespace

absl::Status CheckExportFolder(const Attempt& attempt, const fs::path& folder) {
  return FirstFailure(attempt.world, attempt.world.rank() == 0
                                         ? CheckTarget(folder, attempt.start.spec().output_dir())
                                         : absl::OkStatus());
}

absl::Status ExportTo(const Attempt& attempt, Trainer& trainer, const fs::path& folder) {
  OCTET_RETURN_IF_ERROR(CheckExportFolder(attempt, folder));
  const bool writes = attempt.world.rank() == 0;
  Exporter exporter(attempt, trainer);
  absl::Status status = writes ? Write(exporter, folder) : exporter.Serve();
  if (IsCollectiveFailure(status)) return status;
  if (writes) OCTET_RETURN_IF_ERROR(exporter.End());
  return FirstFailure(attempt.world, status);
}

}  // namespace octet
