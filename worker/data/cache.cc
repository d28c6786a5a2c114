#include "worker/data/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "common/file_lock.h"
#include "octet/v1/job_spec.pb.h"
#include "worker/data/binary_tokens.h"
#include "worker/data/ingest.h"
#include "worker/data/sources.h"
#include "worker/tokenizer/tokenizer.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

// Raise it with any change to the token file's layout or to the samples that some input gives.
constexpr int kCacheVersion = 3;

std::function<void(int64_t)> CountBytes(const ProgressFn& progress, std::string activity,
                                        int64_t total) {
  return
      [&progress, activity = std::move(activity), total, done = int64_t{0}](int64_t bytes) mutable {
        done += bytes;
        if (progress) progress(activity, done, total, "bytes");
      };
}

std::string KeyOf(std::span<const DataFile> files, const v1::DataSpec& spec,
                  const DataSettings& settings) {
  ContentHash key;
  const auto add = [&](const auto&... parts) { key.Add(absl::StrCat(parts..., ";")); };
  add(kCacheVersion, " ", settings.seq_len, " ", settings.vocab_size, " ", spec.skip_bad_rows());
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
  for (const DataFile& file : files) add(static_cast<int>(KindOf(file.path)), " ", file.hash);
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

absl::Status Build(std::span<const DataFile> files, const v1::DataSpec& spec,
                   const DataSettings& settings, const std::function<void(int64_t)>& on_read,
                   const fs::path& path) {
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const fs::path draft =
      fs::path(path).replace_extension(absl::StrCat(gettid(), "-", now, ".draft"));
  absl::StatusOr<TokenFileWriter> writer = TokenFileWriter::Create(draft);
  absl::Status status =
      writer.ok() ? Ingest(files, spec, settings, on_read, *writer) : InCache(writer.status());
  if (status.ok() && rename(draft.c_str(), path.c_str()) != 0) status = FileError("write", path);
  if (!status.ok()) unlink(draft.c_str());
  return status;
}

absl::StatusOr<std::unique_ptr<TokenFile>> OpenOrBuild(
    std::span<const DataFile> files, const v1::DataSpec& spec, const DataSettings& settings,
    const std::function<void(int64_t)>& on_read) {
  const fs::path folder = CacheFolder() / "tokens";
  const std::string key = KeyOf(files, spec, settings);
  const fs::path path = folder / (key + ".tokens");
  if (auto cached = TokenFile::Open(path); cached.ok()) return cached;

  OCTET_RETURN_IF_ERROR(InCache(MakeFolders(folder)));
  RemoveAbandonedDrafts(folder);
  const auto lock = Descriptor::Open(folder / (key + ".lock"), O_RDWR | O_CREAT);
  OCTET_RETURN_IF_ERROR(InCache(lock.status()));
  // Without locks, or behind a frozen holder, a process builds its own draft, which is only slower.
  AwaitLock(lock->get(), {folder, key}, std::chrono::minutes(1)).IgnoreError();
  if (auto cached = TokenFile::Open(path); cached.ok()) return cached;
  OCTET_RETURN_IF_ERROR(Build(files, spec, settings, on_read, path));
  return TokenFile::Open(path);
}

bool IsMappedInPlace(const DataFile& file) {
  return KindOf(file.path) == FileKind::kTokens || KindOf(file.path) == FileKind::kTokenIndex;
}

int64_t SizeOf(const fs::path& path) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  return error ? 0 : size;
}

void Note(const TokenFile& tokens, std::span<const DataFile> files, Corpus& corpus) {
  if (corpus.counts.bad_rows == 0 && tokens.counts().bad_rows > 0) {
    const FirstBadRow& first = tokens.first_bad_row();
    corpus.first_bad_row = files[first.file].path.string() + first.text.data();
  }
  corpus.counts += tokens.counts();
}

void Note(const BinaryTokens& tokens, const fs::path& path, Corpus& corpus) {
  corpus.counts += {.documents = tokens.documents(),
                    .empty_documents = tokens.empty_documents(),
                    .lone_ends = tokens.lone_ends()};
  if (tokens.inferred_bits() == 0) return;
  corpus.notices.push_back(absl::StrCat(path.string(),
                                        " has no header and no .idx; read it as one stream of ",
                                        tokens.inferred_bits(), "-bit ids"));
}

}  // namespace

absl::StatusOr<Corpus> LoadCorpus(std::span<const fs::path> paths, const v1::DataSpec& spec,
                                  const DataSettings& settings, const ProgressFn& progress) {
  int64_t total = 0;
  for (const fs::path& path : paths) total += SizeOf(path);
  Corpus corpus;
  const auto on_hashed = CountBytes(progress, "reading data", total);
  for (const fs::path& path : paths) {
    OCTET_ASSIGN_OR_RETURN(std::string hash, HashFile(path, kWholeFile, on_hashed));
    corpus.files.push_back({path, std::move(hash)});
    if (IsMappedInPlace(corpus.files.back())) total -= SizeOf(path);
  }

  const auto on_tokenised = CountBytes(progress, "tokenising", total);
  std::vector<std::unique_ptr<Documents>> parts;
  for (std::span<const DataFile> rest = corpus.files; !rest.empty();) {
    const std::span<const DataFile> run(rest.begin(), std::ranges::find_if(rest, IsMappedInPlace));
    const fs::path& first = rest.front().path;
    if (!run.empty()) {
      OCTET_ASSIGN_OR_RETURN(auto tokens, OpenOrBuild(run, spec, settings, on_tokenised));
      Note(*tokens, run, corpus);
      parts.push_back(std::move(tokens));
    } else if (KindOf(first) == FileKind::kTokens) {
      OCTET_ASSIGN_OR_RETURN(auto tokens,
                             BinaryTokens::Open(first, settings.seq_len, settings.vocab_size));
      Note(*tokens, first, corpus);
      parts.push_back(std::move(tokens));
    }
    rest = rest.subspan(std::max<size_t>(run.size(), 1));
  }
  corpus.samples = Concatenate(std::move(parts));
  return corpus;
}

}  // namespace octet
