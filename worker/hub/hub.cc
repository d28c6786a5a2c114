#include "worker/hub/hub.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/files.h"
#include "worker/checkpoint/model_files.h"
#include "worker/checkpoint/weight_index.h"
#include "worker/hub/hub_client.h"
#include "worker/hub/repo_cache.h"
#include "worker/tokenizer/file_names.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

bool Wants(const std::vector<HubFiles>& wanted, HubFiles files) {
  return std::find(wanted.begin(), wanted.end(), files) != wanted.end();
}

absl::StatusOr<ModelFolder> CheckLocalFolder(const fs::path& folder,
                                             const std::vector<HubFiles>& wanted) {
  std::error_code ignored;
  if (fs::is_regular_file(folder, ignored)) {
    return absl::InvalidArgumentError(folder.string() + " is a file; name the model's folder");
  }
  OCTET_RETURN_IF_ERROR(Descriptor::Open(folder, O_RDONLY | O_DIRECTORY).status());
  if (Wants(wanted, HubFiles::kConfig) && !Exists(folder / kModelConfigFile)) {
    return absl::NotFoundError(folder.string() +
                               " has no config.json; name a folder such as save_pretrained writes");
  }
  return ModelFolder{folder};
}

// Brings the files of one commit into the cache, or finds them there.
class Snapshot {
 public:
  Snapshot(const HubSettings& settings, const std::string& repo, const ProgressFn& progress)
      : hub_(settings, repo), cache_(settings, repo), progress_(progress) {
    if (settings.offline) {
      without_hub_ = absl::FailedPreconditionError("HF_HUB_OFFLINE is set; unset it to download");
    }
  }

  absl::StatusOr<ModelFolder> Fetch(const std::string& revision,
                                    const std::vector<HubFiles>& wanted) {
    const bool tokenizer_only = wanted == std::vector{HubFiles::kTokenizer};
    OCTET_RETURN_IF_ERROR(FindCommit(revision, tokenizer_only));
    if (Wants(wanted, HubFiles::kConfig)) {
      OCTET_RETURN_IF_ERROR(Require(kModelConfigFile));
      OCTET_RETURN_IF_ERROR(FetchIfPresent(kGenerationConfigFile).status());
    }
    if (Wants(wanted, HubFiles::kTokenizer)) {
      for (const std::string_view name : kTokenizerFileNames) {
        OCTET_RETURN_IF_ERROR(FetchIfPresent(std::string(name)).status());
      }
    }
    if (Wants(wanted, HubFiles::kWeights)) OCTET_RETURN_IF_ERROR(FetchWeights());
    // Only now, so that a failed update leaves the old commit to serve offline.
    if (revision != commit_) cache_.NoteCommit(revision, commit_);
    return ModelFolder{cache_.Snapshot(commit_), commit_};
  }

  // Not ok if the cache had to serve alone.
  const absl::Status& without_hub() const { return without_hub_; }

 private:
  absl::Status FindCommit(const std::string& revision, bool tokenizer_only) {
    const std::string cached = IsCommitHash(revision) ? revision : cache_.CommitOf(revision);
    std::error_code ignored;
    if (IsCommitHash(cached) && fs::is_directory(cache_.Snapshot(cached), ignored))
      commit_ = cached;
    if (commit_ == revision) return absl::OkStatus();
    if (!without_hub_.ok()) {
      return commit_.empty() ? NotCached("revision " + revision) : absl::OkStatus();
    }

    // Any file's headers name the commit, but a mirror sends them only for a file that exists.
    absl::StatusOr<RemoteFile> file = hub_.LookUp(revision, kModelConfigFile, commit_.empty());
    if (file.ok() && file->commit.empty() && tokenizer_only) {
      file = hub_.LookUp(revision, std::string(kTokenizerFileNames.front()), commit_.empty());
    }
    if (file.ok() && !file->commit.empty()) {
      commit_ = file->commit;
      hub_has_answered_ = true;
      return absl::OkStatus();
    }
    without_hub_ = file.ok() ? absl::NotFoundError(absl::StrCat(
                                   "there is no such folder, and the Hub has no ", file->name,
                                   " for it at revision ", revision, "; check the spelling"))
                             : file.status();
    return commit_.empty() ? without_hub_ : absl::OkStatus();
  }

  // Whether the snapshot now has the file.
  absl::StatusOr<bool> FetchIfPresent(const std::string& name) {
    if (cache_.Has(commit_, name)) return true;
    if (cache_.IsKnownAbsent(commit_, name) || !without_hub_.ok()) return false;
    const Descriptor turn = cache_.AwaitTurn(commit_, name);
    if (cache_.Has(commit_, name)) return true;
    if (cache_.IsKnownAbsent(commit_, name)) return false;
    const absl::StatusOr<RemoteFile> file = hub_.LookUp(commit_, name, /*retry=*/true);
    if (!file.ok()) {
      // Once part of a commit has come from the Hub, a failure must not pass for an absent file.
      if (hub_has_answered_) return file.status();
      without_hub_ = file.status();
      return false;
    }
    hub_has_answered_ = true;
    if (!file->exists) {
      if (file->commit == commit_) cache_.NoteAbsent(commit_, name);
      return false;
    }
    const std::string activity = "downloading " + name;
    OCTET_RETURN_IF_ERROR(cache_.Add(commit_, name, file->etag, [&](const fs::path& partial) {
      return hub_.Download(*file, partial, [&](int64_t bytes) {
        if (progress_) progress_(activity, bytes, file->size, "bytes");
      });
    }));
    return true;
  }

  absl::Status Require(const std::string& name) {
    OCTET_ASSIGN_OR_RETURN(const bool present, FetchIfPresent(name));
    if (present) return absl::OkStatus();
    if (!without_hub_.ok()) return NotCached(name);
    return absl::NotFoundError(absl::StrCat("commit ", commit_, " has no ", name,
                                            "; name a whole model in the format of transformers"));
  }

  absl::Status FetchWeights() {
    OCTET_ASSIGN_OR_RETURN(const bool is_one_file, FetchIfPresent(kWeightsFile));
    if (is_one_file) return absl::OkStatus();
    OCTET_ASSIGN_OR_RETURN(const bool is_sharded, FetchIfPresent(kWeightIndexFile));
    if (!is_sharded && !without_hub_.ok()) return NotCached(kWeightsFile);
    if (!is_sharded) {
      return absl::NotFoundError(
          "it has no safetensors weights; convert them by loading the model in transformers and "
          "calling save_pretrained, or set model.from_scratch to true to start from random ones");
    }
    OCTET_ASSIGN_OR_RETURN(const std::set<std::string> shards,
                           ReadShardNames(cache_.Snapshot(commit_) / kWeightIndexFile));
    for (const std::string& shard : shards) OCTET_RETURN_IF_ERROR(Require(shard));
    return absl::OkStatus();
  }

  absl::Status NotCached(const std::string& what) const {
    return At(what + " is not in the cache", without_hub_);
  }

  const HubClient hub_;
  const RepoCache cache_;
  const ProgressFn& progress_;
  std::string commit_;
  absl::Status without_hub_;
  bool hub_has_answered_ = false;
};

}  // namespace

absl::StatusOr<ModelFolder> ResolveModel(const std::string& path_or_id, const std::string& revision,
                                         const std::vector<HubFiles>& wanted,
                                         const ProgressFn& progress, const HubSettings& settings) {
  if (fs::path(path_or_id).is_absolute()) return CheckLocalFolder(path_or_id, wanted);
  if (!IsRepoId(path_or_id)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "`", path_or_id, "` is neither a folder nor a Hub id such as owner/name; check the path"));
  }
  if (!revision.empty() && !IsPlainPath(revision)) {
    return absl::InvalidArgumentError(
        absl::StrCat("model.revision is `", revision, "`; set it to a branch, tag or commit"));
  }
  OCTET_RETURN_IF_ERROR(CheckEndpoint(settings));

  Snapshot snapshot(settings, path_or_id, progress);
  absl::StatusOr<ModelFolder> folder = snapshot.Fetch(revision.empty() ? "main" : revision, wanted);
  if (absl::IsUnavailable(folder.status())) {
    return absl::UnavailableError(absl::StrCat("cannot fetch ", path_or_id,
                                               " from the Hub: ", folder.status().message(),
                                               "; check the network and HF_ENDPOINT and run again, "
                                               "or name a folder that holds the model"));
  }
  if (!folder.ok()) return At(path_or_id, folder.status());
  if (!snapshot.without_hub().ok() && !settings.offline) {
    spdlog::warn("Using the cached copy of {}, as the Hub did not serve it: {}", path_or_id,
                 static_cast<std::string>(snapshot.without_hub().message()));
  }
  return folder;
}

}  // namespace octet
