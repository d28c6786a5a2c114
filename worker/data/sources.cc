#include "worker/data/sources.h"

#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/files.h"
#include "common/glob.h"
#include "worker/data/formats/binary_tokens.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

bool IsOneOf(const fs::path& name, std::initializer_list<std::string_view> lower_case) {
  return std::ranges::count(lower_case, absl::AsciiStrToLower(name.string())) > 0;
}

bool IsHidden(const fs::path& path) {
  const fs::path name = path.filename();
  return name.string().starts_with('.') || IsOneOf(name, {"__macosx", "thumbs.db", "desktop.ini"});
}

bool DescribesDataSet(const fs::path& path) {
  return IsOneOf(path.stem(), {"readme", "license", "dataset_info", "dataset_infos"});
}

bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

// Everything under `folder` that is not hidden, sorted. Links to folders are followed once.
absl::Status Walk(const fs::path& folder, std::set<fs::path>& visited,
                  std::vector<fs::path>& found) {
  std::error_code error;
  if (!visited.insert(fs::weakly_canonical(folder, error)).second) return absl::OkStatus();
  std::vector<fs::path> entries;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!IsHidden(entry->path())) entries.push_back(entry->path());
  }
  if (error) {
    errno = error.value();
    return FileError("list", folder);
  }
  std::sort(entries.begin(), entries.end());
  for (const fs::path& entry : entries) {
    found.push_back(entry);
    if (IsFolder(entry)) OCTET_RETURN_IF_ERROR(Walk(entry, visited, found));
  }
  return absl::OkStatus();
}

// As a shell's: `*`, `?`, `[a-z]`, `{a,b}`, and `**` for folders at any depth.
absl::Status Glob(const std::string& pattern, std::set<fs::path>& matches) {
  const size_t deep = pattern.find("/**/");
  if (deep == std::string::npos) {
    glob_t result{};
    glob(pattern.c_str(), GLOB_BRACE | GLOB_NOSORT, nullptr, &result);
    matches.insert(result.gl_pathv, result.gl_pathv + result.gl_pathc);
    globfree(&result);
    return absl::OkStatus();
  }
  std::set<fs::path> roots;
  OCTET_RETURN_IF_ERROR(Glob(pattern.substr(0, deep), roots));
  std::set<fs::path> visited;
  std::vector<fs::path> below(roots.begin(), roots.end());
  for (const fs::path& root : roots) {
    if (IsFolder(root)) OCTET_RETURN_IF_ERROR(Walk(root, visited, below));
  }
  for (const fs::path& path : below) {
    if (!IsFolder(path)) continue;
    OCTET_RETURN_IF_ERROR(Glob(EscapedForGlob(path) + pattern.substr(deep + 3), matches));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<fs::path>> FilesIn(const fs::path& folder, const fs::path& output_dir,
                                              std::vector<std::string>& notices) {
  std::error_code ignored;
  std::set<fs::path> visited = {fs::weakly_canonical(output_dir / ".", ignored)};
  std::vector<fs::path> files;
  OCTET_RETURN_IF_ERROR(Walk(folder, visited, files));
  std::erase_if(files, IsFolder);
  if (std::ranges::any_of(files, [](auto& file) { return KindOf(file) != FileKind::kUnknown; })) {
    for (const fs::path& file : files) {
      if (DescribesDataSet(file)) notices.push_back("left out " + file.string() + ": not data");
    }
    std::erase_if(files, DescribesDataSet);
  }
  return files;
}

// Each `.bin` with its `.idx`, if it has one, right after it.
std::vector<fs::path> WithPartners(const std::vector<fs::path>& files) {
  std::vector<fs::path> all;
  std::set<fs::path> paired;
  for (const fs::path& file : files) {
    const FileKind kind = KindOf(file);
    if (kind == FileKind::kTokenIndex || (kind == FileKind::kTokens && Exists(PartnerOf(file)))) {
      const fs::path tokens = kind == FileKind::kTokens ? file : PartnerOf(file);
      if (paired.insert(tokens).second) all.insert(all.end(), {tokens, PartnerOf(tokens)});
    } else {
      all.push_back(file);
    }
  }
  return all;
}

absl::StatusOr<std::vector<fs::path>> Expand(const std::string& source, const fs::path& output_dir,
                                             std::vector<std::string>& notices) {
  std::set<fs::path> matches;
  if (!Exists(source) && Exists(source + ".idx")) {
    matches.insert(source + ".idx");
  } else if (Exists(source) || !IsGlob(source)) {
    matches.insert(source);
  } else {
    OCTET_RETURN_IF_ERROR(Glob(source, matches));
    // Or the job's own metrics.jsonl would be new data when it resumes.
    if (!output_dir.empty() && !IsInside(source, output_dir)) {
      std::erase_if(matches, [&](const fs::path& match) { return IsInside(match, output_dir); });
    }
  }
  std::vector<fs::path> files;
  for (const fs::path& match : matches) {
    std::vector<fs::path> more = {match};
    if (IsFolder(match)) {
      OCTET_ASSIGN_OR_RETURN(more, FilesIn(match, output_dir, notices));
    }
    files.insert(files.end(), more.begin(), more.end());
  }
  if (!files.empty()) return WithPartners(files);
  return absl::NotFoundError("found no data files at " + source + "; check the path");
}

}  // namespace

FileKind KindOf(const fs::path& path) {
  if (IsOneOf(path.extension(), {".bin"})) return FileKind::kTokens;
  if (IsOneOf(path.extension(), {".idx"})) return FileKind::kTokenIndex;
  if (IsOneOf(path.extension(), {".parquet", ".pq"})) return FileKind::kParquet;
  const bool is_compressed = IsOneOf(path.extension(), {".gz", ".gzip", ".zst", ".zstd"});
  const fs::path extension = (is_compressed ? path.stem() : path).extension();
  if (IsOneOf(extension, {".jsonl", ".ndjson", ".json"})) return FileKind::kJson;
  return IsOneOf(extension, {".csv", ".tsv"}) ? FileKind::kDelimited : FileKind::kUnknown;
}

absl::StatusOr<std::vector<fs::path>> FindDataFiles(std::span<const std::string> sources,
                                                    const fs::path& output_dir,
                                                    std::vector<std::string>& notices) {
  std::vector<fs::path> files;
  std::set<fs::path> seen;
  int64_t repeats = 0;
  for (const std::string& source : sources) {
    OCTET_ASSIGN_OR_RETURN(const std::vector<fs::path> found, Expand(source, output_dir, notices));
    for (const fs::path& file : found) {
      struct stat facts {};
      if (stat(file.c_str(), &facts) != 0) return FileError("read", file);
      if (!S_ISREG(facts.st_mode)) {
        return absl::InvalidArgumentError(
            file.string() + " is a pipe or a device; save its content in a file and name that");
      }
      if (seen.insert(file.lexically_normal()).second) {
        files.push_back(file);
      } else {
        ++repeats;
      }
    }
  }
  if (repeats > 0) notices.push_back(absl::StrCat("files named again, and read once: ", repeats));
  return files;
}

}  // namespace octet
