#include "worker/checkpoint/checkpoint_folder.h"

#include <limits>

#include "worker/checkpoint/numbered.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStepPrefix = "step-";

}  // namespace

fs::path CheckpointFolder::PathOf(int64_t step) const {
  return path_ / (kStepPrefix + std::to_string(step));
}

absl::StatusOr<std::vector<int64_t>> CheckpointFolder::Steps() const {
  return NumberedEntries(path_, kStepPrefix);
}

absl::Status CheckpointFolder::Commit(const Claim& claim, const fs::path& draft,
                                      const Manifest& manifest) const {
  OCTET_RETURN_IF_ERROR(claim.WriteFile(draft / kManifestFile, ManifestText(manifest)));
  OCTET_RETURN_IF_ERROR(MakeFolder(path_));
  OCTET_RETURN_IF_ERROR(SyncFolder(path_.parent_path()));
  return claim.Publish(draft, PathOf(manifest.position.step));
}

absl::Status CheckpointFolder::Rotate(const Claim& claim, int keep) const {
  OCTET_ASSIGN_OR_RETURN(const std::vector<int64_t> steps, Steps());
  if (std::ssize(steps) <= keep) return absl::OkStatus();
  int64_t best = 0;
  double lowest = std::numeric_limits<double>::infinity();
  for (const int64_t step : steps) {
    const std::optional<double> loss = ReadManifest(PathOf(step)).value_or(Manifest()).eval_loss;
    if (!loss || *loss > lowest) continue;
    best = step;
    lowest = *loss;
  }
  for (int64_t i = 0; i < std::ssize(steps) - keep; ++i) {
    if (steps[i] != best) OCTET_RETURN_IF_ERROR(claim.Discard(PathOf(steps[i])));
  }
  return absl::OkStatus();
}

absl::Status CheckpointFolder::SetAsideAfter(const Claim& claim, int64_t step) const {
  OCTET_ASSIGN_OR_RETURN(const std::vector<int64_t> steps, Steps());
  for (const int64_t later : steps) {
    if (later <= step) continue;
    const fs::path aside = PathOf(later) += ".damaged";
    OCTET_RETURN_IF_ERROR(claim.Discard(aside));
    OCTET_RETURN_IF_ERROR(claim.Rename(PathOf(later), aside));
  }
  return absl::OkStatus();
}

}  // namespace octet
