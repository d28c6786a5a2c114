#include "worker/data/cache/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/file_lock.h"
#include "common/shared_folder.h"
#include "octet/v1/job_spec.pb.h"
#include "worker/data/cache/ingest.h"
#include "worker/tokenizer/tokenizer.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

// Raise it with any change to the token file's layout or to the samples that some input gives.
constexpr int kCacheVersion = 8;

std::string KeyOfSettings(const v1::DataSpec& spec, const DataSettings& settings) {
  ContentHash key;
  const auto add = [&](const auto&... parts) { key.Add(absl::StrCat(parts..., ";")); };
  add(kCacheVersion, " ", settings.seq_len, " ", settings.vocab_size, " ", spec.skip_bad_rows());
  add("pairs ", static_cast<int>(settings.pairs), " masked ", settings.masked_lm);
  add(spec.columns().SerializeAsString());
  if (!spec.chat_template().empty()) {
    add("template ", HashFile(spec.chat_template()).value_or("unreadable"));
  }
  for (const int32_t id : settings.eos_token_ids) add("eos ", id);
  if (settings.tokenizer == kBytesTokenizer) add("bytes");
  for (const TokenizerFile& file : FindTokenizerFiles(settings.tokenizer)) {
    // A tokenizer that cannot be read matters only if text is met, and is reported then.
    add(std::string(file.name), " ", HashFile(file.path).value_or("unreadable"));
  }
  return key.Hex();
}

absl::Status InCache(const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(status.message(), ", or set OCTET_CACHE to another folder")};
}

// A draft, KEY.UNIQUE.draft, belongs to the holder of KEY.lock. With no holder, its writer was
// killed.
void RemoveAbandonedDrafts(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path& draft = entry->path();
    if (draft.extension() != ".draft") continue;
    const auto lock = Descriptor::Open(folder / draft.stem().replace_extension(".lock"), O_RDWR);
    if (lock.ok() && flock(lock->get(), LOCK_EX | LOCK_NB) == 0) unlink(draft.c_str());
  }
}

// Returns the path under which the draft can be opened. A file that is there already stays unless
// it is damaged: on NFS, replacing it would crash the other nodes that have it mapped.
absl::StatusOr<fs::path> Publish(const fs::path& draft, const fs::path& path, bool is_damaged) {
  if (!is_damaged) {
    if (link(draft.c_str(), path.c_str()) == 0) {
      unlink(draft.c_str());
      return path;
    }
    if (errno == EEXIST) return draft;
  }
  // Also for a file system that has no links.
  if (rename(draft.c_str(), path.c_str()) != 0) return FileError("write", path);
  return path;
}

}  // namespace

TokenCache::TokenCache(const v1::DataSpec& spec, const DataSettings& settings)
    : spec_(&spec),
      tokenizers_(settings, spec.chat_template()),
      folder_(CacheFolder() / "tokens") {}

std::string TokenCache::KeyOf(std::span<const DataFile> files) {
  if (settings_key_.empty()) settings_key_ = KeyOfSettings(*spec_, settings());
  ContentHash key;
  key.Add(settings_key_);
  for (const DataFile& file : files) {
    key.Add(absl::StrCat(";", static_cast<int>(KindOf(file.path)), " ", file.hash));
  }
  return key.Hex();
}

absl::Status TokenCache::PrepareFolder() {
  if (std::exchange(has_folder_, true)) return absl::OkStatus();
  // Another node may make any part of the path after this one has found it missing.
  absl::Status made = MakeFolders(folder_);
  for (auto parts = std::distance(folder_.begin(), folder_.end()); !made.ok() && parts > 0;
       --parts) {
    ExistsAfterRefresh(folder_);
    made = MakeFolders(folder_);
  }
  if (made.ok()) RemoveAbandonedDrafts(folder_);
  return InCache(made);
}

absl::Status TokenCache::Build(std::span<const DataFile> files,
                               const std::function<void(int64_t)>& on_read, const fs::path& draft) {
  absl::StatusOr<TokenFileWriter> writer = TokenFileWriter::Create(draft);
  if (!writer.ok()) return InCache(writer.status());
  OCTET_RETURN_IF_ERROR(Ingest(files, *spec_, tokenizers_, on_read, *writer));
  // Or one tokenizer's ids would be stored under the key of another.
  return settings().sources.Check();
}

absl::StatusOr<std::unique_ptr<TokenFile>> TokenCache::Get(
    std::span<const DataFile> files, const std::function<void(int64_t)>& on_read) {
  const std::string key = KeyOf(files);
  const fs::path path = folder_ / (key + ".tokens");
  if (auto cached = TokenFile::Open(path); cached.ok()) return cached;

  OCTET_RETURN_IF_ERROR(PrepareFolder());
  const fs::path lock_path = folder_ / (key + ".lock");
  absl::StatusOr<Descriptor> lock = Descriptor::Open(lock_path, O_RDWR | O_CREAT | O_EXCL);
  const bool is_first = lock.ok() && flock(lock->get(), LOCK_EX | LOCK_NB) == 0;
  if (!lock.ok()) lock = Descriptor::Open(lock_path, O_RDWR | O_CREAT);
  OCTET_RETURN_IF_ERROR(InCache(lock.status()));
  if (!is_first) {
    // Without locks, or behind a frozen holder, a process builds its own draft, which is only
    // slower.
    AwaitLock(lock->get(), {folder_, key}, std::chrono::minutes(1)).IgnoreError();
    ExistsAfterRefresh(path);
  }
  absl::StatusOr<std::unique_ptr<TokenFile>> tokens = TokenFile::Open(path);
  if (tokens.ok()) return tokens;

  const bool is_damaged = !absl::IsNotFound(tokens.status());
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const fs::path draft = folder_ / absl::StrCat(key, ".", gettid(), "-", now, ".draft");
  const absl::Cleanup remove_draft = [&] { unlink(draft.c_str()); };
  OCTET_RETURN_IF_ERROR(Build(files, on_read, draft));
  OCTET_ASSIGN_OR_RETURN(const fs::path published, Publish(draft, path, is_damaged));
  return TokenFile::Open(published);
}

}  // namespace octet
