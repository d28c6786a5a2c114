#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "common/progress.h"
#include "kernels/device/backend.h"
#include "kernels/device/shard.h"
#include "worker/checkpoint/manifest.h"
#include "worker/checkpoint/safetensors_reader.h"

namespace octet {

// A checkpoint on disk, from which any rank can take any part. Damage is DataLoss.
class StoredCheckpoint {
 public:
  // Checks the manifest, and that the files hold each value of its parameters once.
  static absl::StatusOr<StoredCheckpoint> Open(const std::filesystem::path& folder);

  const std::filesystem::path& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }

  // Checks this rank's share of the files against their checksums.
  absl::Status Verify(int rank, int ranks, const ProgressFn& progress) const;
  // Refuses a model of another shape, naming the first tensor that differs, and one that trains
  // what was frozen. Adapters must be the same, and over the base with these weights.
  absl::Status CheckFits(const ParameterTable& table, const std::string& base_hash = "") const;

  // Fills a shard of a slice of a table that fits: bit for bit if it has the format that was saved,
  // and in a format with scales the same slice too.
  void Load(Backend& backend, const Parameter& parameter, StateKind kind, const Slice& slice,
            const Shard& target) const;

 private:
  struct StoredSlice {
    Slice slice;
    // By kind. They point into the files, at any alignment, and are only read.
    std::array<std::vector<Shard>, kStateKinds.size()> pieces;
  };

  StoredCheckpoint() = default;

  absl::Status CheckSameBase(const ParameterTable& table, const std::string& base_hash) const;
  absl::StatusOr<std::vector<Shard>> FindPieces(const std::string& prefix, DType format,
                                                int64_t size) const;

  std::filesystem::path path_;
  Manifest manifest_;
  std::vector<SafetensorsReader> files_;
  // By the name of a parameter's first part. One that was not split has one.
  std::map<std::string, std::vector<StoredSlice>> slices_;
};

}  // namespace octet
