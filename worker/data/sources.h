#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "common/status.h"

namespace octet {

// What a file's name says about its content.
enum class FileKind : uint8_t {
  kJsonLines,
  // Plain text, unless its first line is a row of JSONL.
  kUnknown,
  // A table or token file, which must not be mistaken for text.
  kUnsupported,
};

FileKind KindOf(const std::filesystem::path& path);

// The files that `sources` (files, folders and globs) name: in the order given, sorted within a
// folder or glob, and each once. A folder's files are taken at every depth, except hidden ones,
// those that describe a data set, and those in `output_dir`. Adds what it left out to `notices`.
absl::StatusOr<std::vector<std::filesystem::path>> FindDataFiles(
    std::span<const std::string> sources, const std::filesystem::path& output_dir,
    std::vector<std::string>& notices);

}  // namespace octet
