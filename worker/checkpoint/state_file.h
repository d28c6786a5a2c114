#pragma once

#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "kernels/device/backend.h"
#include "kernels/device/shard.h"
#include "worker/checkpoint/manifest.h"

namespace octet {

// One rank's file of a checkpoint: its tensors, and two ways to write them.
class StateFile {
 public:
  static std::string NameFor(int rank);

  // `shard` may be empty, and must stay where it is.
  void Add(const std::string& piece_prefix, const Shard& shard);
  // Of all tensors together.
  int64_t bytes() const { return bytes_; }

  // Straight from the back end, through a small buffer.
  absl::StatusOr<SavedFile> Write(Backend& backend, const std::filesystem::path& path) const;

  // Copies the tensors to `snapshot`, which has bytes().
  absl::Status Snap(Backend& backend, char* snapshot) const;
  // From that copy, on any thread.
  absl::StatusOr<SavedFile> Write(const char* snapshot, const std::filesystem::path& path,
                                  const std::stop_token& stop) const;

 private:
  struct Entry {
    std::string name;
    Tensor tensor;
    // In a snapshot.
    int64_t offset = 0;
  };
  // Gives `count` of an entry's bytes, from `begin` on.
  using Source =
      std::function<absl::StatusOr<const char*>(const Entry&, int64_t begin, int64_t count)>;

  absl::StatusOr<SavedFile> WriteFrom(const Source& source,
                                      const std::filesystem::path& path) const;

  std::vector<Entry> entries_;
  int64_t bytes_ = 0;
};

}  // namespace octet
