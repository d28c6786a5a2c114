#include "worker/hub/repo_cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/file_lock.h"
#include "common/files.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

bool IsFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

void WriteIfPossible(const fs::path& path, const std::string& text) {
  if (MakeFolders(path.parent_path()).ok()) WriteFileAtomically(path, text).IgnoreError();
}

// Held until the descriptor closes.
absl::StatusOr<Descriptor> Lock(const fs::path& path, const Drafts& drafts) {
  OCTET_RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  OCTET_ASSIGN_OR_RETURN(Descriptor lock, Descriptor::Open(path, O_RDWR | O_CREAT));
  OCTET_RETURN_IF_ERROR(AwaitLock(lock.get(), drafts, std::chrono::hours(1)));
  return lock;
}

}  // namespace

RepoCache::RepoCache(const fs::path& cache, const std::string& repo, RepoKind kind)
    : folder_(cache / ((kind == RepoKind::kDataset ? "datasets--" : "models--") +
                       absl::StrReplaceAll(repo, {{"/", "--"}}))),
      locks_(cache / ".locks" / folder_.filename()) {}

fs::path RepoCache::Snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

bool RepoCache::Has(const std::string& commit, const std::string& name) const {
  return IsFile(Snapshot(commit) / name);
}

bool RepoCache::IsKnownAbsent(const std::string& commit, const std::string& name) const {
  return IsFile(folder_ / ".no_exist" / commit / name);
}

std::string RepoCache::CommitOf(const std::string& revision) const {
  std::string commit = ReadFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return commit;
}

std::vector<std::string> RepoCache::FilesOf(const std::string& commit) const {
  return absl::StrSplit(ReadFile(folder_ / ".files" / commit).value_or(""), '\n',
                        absl::SkipEmpty());
}

void RepoCache::NoteFiles(const std::string& commit, const std::vector<std::string>& files) const {
  if (FilesOf(commit) != files)
    WriteIfPossible(folder_ / ".files" / commit, absl::StrJoin(files, "\n"));
}

void RepoCache::NoteAbsent(const std::string& commit, const std::string& name) const {
  WriteIfPossible(folder_ / ".no_exist" / commit / name, "");
}

void RepoCache::NoteCommit(const std::string& revision, const std::string& commit) const {
  if (CommitOf(revision) != commit) WriteIfPossible(folder_ / "refs" / revision, commit);
}

absl::Status RepoCache::Add(const std::string& commit, const std::string& name,
                            const std::string& etag,
                            const std::function<absl::Status(const fs::path&)>& complete) const {
  const fs::path blob = folder_ / "blobs" / etag;
  const fs::path link = Snapshot(commit) / name;
  OCTET_RETURN_IF_ERROR(MakeFolders(blob.parent_path()));
  OCTET_RETURN_IF_ERROR(MakeFolders(link.parent_path()));
  OCTET_ASSIGN_OR_RETURN(const Descriptor lock,
                         Lock(locks_ / (etag + ".lock"), {blob.parent_path(), etag}));
  if (Has(commit, name)) return absl::OkStatus();

  if (!IsFile(blob)) {
    const fs::path partial = blob.string() + ".incomplete";
    OCTET_RETURN_IF_ERROR(complete(partial));
    if (rename(partial.c_str(), blob.c_str()) != 0) return FileError("write", blob);
  }
  // A link whose blob was deleted is whole again by now, unless it points elsewhere.
  if (Has(commit, name)) return absl::OkStatus();
  unlink(link.c_str());
  if (symlink(blob.lexically_relative(link.parent_path()).c_str(), link.c_str()) == 0) {
    return absl::OkStatus();
  }
  // Some network and bucket file systems have no links.
  const bool lacks_links = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS;
  if (lacks_links && rename(blob.c_str(), link.c_str()) == 0) return absl::OkStatus();
  return FileError("write", link);
}

}  // namespace octet
