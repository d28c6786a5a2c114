#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"

namespace octet {

// "cannot `action` `path`: reason" for the current errno. A wrong or forbidden path blames the
// input; anything else, such as a full disk, blames the system.
absl::Status FileError(std::string_view action, const std::filesystem::path& path);

// False also if that cannot be found out.
bool Exists(const std::filesystem::path& path);

// With links resolved. A folder is inside itself, and neither need exist.
bool IsInside(const std::filesystem::path& path, const std::filesystem::path& folder);

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Writes all of `bytes` to an open descriptor. `path` is for the message.
absl::Status WriteAll(int descriptor, std::string_view bytes, const std::filesystem::path& path);

// Readers see the old content or all of the new, also after a crash.
absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view bytes);

// Creates the folder and its parents where they are missing.
absl::Status MakeFolders(const std::filesystem::path& path);
// Creates the folder, if it is missing, in a parent that must exist.
absl::Status MakeFolder(const std::filesystem::path& path);

// Makes the folder's entries outlast a crash.
absl::Status SyncFolder(const std::filesystem::path& path);

// The names in a folder, in no order. A missing folder has none.
absl::StatusOr<std::vector<std::string>> ListFolder(const std::filesystem::path& path);

// Octet's own cache: $OCTET_CACHE, or `octet` under $XDG_CACHE_HOME or ~/.cache.
std::filesystem::path CacheFolder();

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int descriptor = -1) : descriptor_(descriptor) {}
  Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Descriptor();

  // open(2), closed on exec.
  static absl::StatusOr<Descriptor> Open(const std::filesystem::path& path, int flags);

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

// A whole file, mapped read-only.
class MappedFile {
 public:
  MappedFile() = default;
  MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  MappedFile& operator=(MappedFile&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~MappedFile();

  static absl::StatusOr<MappedFile> Open(const std::filesystem::path& path);

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

}  // namespace octet
