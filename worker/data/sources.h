#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "common/status.h"

namespace octet {

struct DataFile {
  std::filesystem::path path;
  // Of the content: XXH3, as 32 hexadecimal digits.
  std::string hash;
};

// What a file's name says about its content.
enum class FileKind : uint8_t {
  kJson,
  // Plain text, unless it starts with a row of JSON.
  kUnknown,
  // CSV or TSV.
  kDelimited,
  kParquet,
  // A `.bin` of token ids, and Megatron's `.idx` for one.
  kTokens,
  kTokenIndex,
};

// Looks past `.gz` and `.zst`.
FileKind KindOf(const std::filesystem::path& path);

// The files that `sources` (files, folders and globs) name: in the order given, sorted within a
// folder or glob, and each once. A folder's files are taken at every depth, except hidden ones,
// those that describe a data set, and those in `output_dir`, which a glob leaves out too.
// Megatron's `.bin` and `.idx` come together, whether either or their common stem is named. Adds
// what it left out to `notices`.
absl::StatusOr<std::vector<std::filesystem::path>> FindDataFiles(
    std::span<const std::string> sources, const std::filesystem::path& output_dir,
    std::vector<std::string>& notices);

}  // namespace octet
