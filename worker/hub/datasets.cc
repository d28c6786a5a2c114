#include "worker/hub/datasets.h"

#include <fnmatch.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/glob.h"
#include "worker/hub/hub_client.h"
#include "worker/hub/repo_cache.h"

namespace octet {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

struct Address {
  std::string repo;
  std::string revision = "main";
  std::string path;
};

absl::StatusOr<Address> ParseAddress(absl::string_view text) {
  absl::Status malformed = absl::InvalidArgumentError(
      "write a data set as hf://datasets/OWNER/NAME, and perhaps @REVISION and /PATH after that");
  if (!absl::ConsumePrefix(&text, "hf://datasets/")) return malformed;
  Names parts = absl::StrSplit(text, '/', absl::SkipEmpty());
  if (parts.size() < 2) return malformed;
  const Names name = absl::StrSplit(parts[1], absl::MaxSplits('@', 1));
  Address address{.repo = parts[0] + "/" + name[0]};
  auto rest = parts.begin() + 2;
  if (name.size() > 1) address.revision = absl::StrReplaceAll(name[1], {{"%2F", "/"}});
  if (address.revision == "~parquet") address.revision = "refs/convert/parquet";
  // The Hub's own revisions, refs/convert/parquet and refs/pr/N, are written with their slashes.
  if (address.revision == "refs" && parts.size() >= 4) {
    address.revision = absl::StrJoin({address.revision, parts[2], parts[3]}, "/");
    rest += 2;
  }
  address.path = absl::StrJoin(rest, parts.end(), "/");
  if (!IsRepoId(address.repo) || !IsPlainPath(address.revision)) return malformed;
  return address;
}

// `*`, `?`, `[a-z]`, `{a,b}`, and `**` for folders at any depth.
bool MatchesGlob(const std::string& pattern, const std::string& name) {
  std::string extended = absl::StrReplaceAll(pattern, {{"**/", "*"}});
  if (absl::StrContains(pattern, '{')) {
    absl::StrReplaceAll({{"{", "@("}, {",", "|"}, {"}", ")"}}, &extended);
  }
  const int flags =
      FNM_EXTMATCH | FNM_PERIOD | (absl::StrContains(pattern, "**") ? 0 : FNM_PATHNAME);
  return fnmatch(extended.c_str(), name.c_str(), flags) == 0;
}

// ".parquet" or ".json" for a file of rows, and else empty.
std::string FormatOf(const std::string& name) {
  fs::path file = absl::AsciiStrToLower(fs::path(name).filename().string());
  if (file.extension() == ".gz" || file.extension() == ".zst") file = file.stem();
  const std::set<fs::path> descriptions = {"dataset_info", "dataset_infos", "dataset_dict",
                                           "state"};
  if (name.starts_with('.') || absl::StrContains(name, "/.") ||
      descriptions.contains(file.stem())) {
    return "";
  }
  const fs::path extension = file.extension();
  if (extension == ".parquet") return extension;
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json" ? ".json" : "";
}

// The folders above the first part of `name` that has one of `words`. Unset if no part has.
std::optional<std::string> FolderOfSplit(const std::string& name, const Names& words) {
  std::string above;
  for (const absl::string_view part : absl::StrSplit(name, '/')) {
    const std::string lower = absl::AsciiStrToLower(part);
    for (const absl::string_view word : absl::StrSplit(lower, absl::ByAnyChar("-._ 0123456789"))) {
      if (std::ranges::count(words, word) > 0) return above;
    }
    absl::StrAppend(&above, part, "/");
  }
  return std::nullopt;
}

std::string Some(const std::set<std::string>& names) {
  constexpr size_t kShown = 6;
  const auto end = std::next(names.begin(), static_cast<int>(std::min(names.size(), kShown)));
  return absl::StrJoin(names.begin(), end, ", ") + (end == names.end() ? "" : " and more");
}

// Those of `files`, which are all in `folder`, that belong to the split.
absl::StatusOr<Names> ChooseSplit(const Names& files, const std::string& folder, Split split) {
  const Names train = {"train", "training"};
  const Names validation = {"validation", "valid", "val", "dev"};
  const Names test = {"test", "testing", "eval", "evaluation"};
  std::set<std::string> subsets;
  const auto named = [&](const Names& words) {
    subsets.clear();
    Names found;
    for (const std::string& file : files) {
      if (const auto above = FolderOfSplit(file.substr(folder.size()), words)) {
        found.push_back(file);
        subsets.insert(above->empty() ? "its top folder" : folder + *above);
      }
    }
    return found;
  };
  const bool has_splits =
      !named(train).empty() || !named(validation).empty() || !named(test).empty();
  Names chosen = named(split == Split::kTrain ? train : validation);
  if (chosen.empty() && split == Split::kEval) chosen = named(test);
  if (!has_splits && (split == Split::kTrain || !folder.empty())) chosen = files;
  if (chosen.empty()) {
    return absl::NotFoundError(absl::StrCat("no file is named for the ",
                                            split == Split::kTrain ? "train" : "validation or test",
                                            " split; add a file or a glob to the address. It has ",
                                            Some({files.begin(), files.end()})));
  }
  if (subsets.size() > 1) {
    return absl::InvalidArgumentError("it has several subsets (" + Some(subsets) +
                                      "); add one's folder, or a glob, to the address");
  }
  const auto is_alike = [&](auto& file) { return FormatOf(file) == FormatOf(chosen.front()); };
  if (std::ranges::all_of(chosen, is_alike)) return chosen;
  return absl::InvalidArgumentError(
      "it has both Parquet and JSON files, perhaps of the same rows; add a glob to the address, "
      "such as /**/*.parquet");
}

absl::StatusOr<Names> ChooseFiles(const Names& all, const std::string& path, Split split) {
  if (std::ranges::count(all, path) > 0) return Names{path};
  const bool is_glob = IsGlob(path);
  const std::string folder = path.empty() ? "" : path + "/";
  Names files;
  for (const std::string& name : all) {
    if (is_glob ? MatchesGlob(path, name) : name.starts_with(folder) && !FormatOf(name).empty()) {
      files.push_back(name);
    }
  }
  if (files.empty()) {
    return absl::NotFoundError(absl::StrCat(
        "found no ", is_glob ? "" : "Parquet or JSON ",
        "file there; name one of the data set's files: ", Some({all.begin(), all.end()})));
  }
  std::ranges::sort(files);
  return is_glob ? files : ChooseSplit(files, folder, split);
}

absl::StatusOr<std::vector<fs::path>> Fetch(const Address& address, Split split,
                                            const ProgressFn& progress,
                                            const HubSettings& settings) {
  const HubClient hub(settings, address.repo, RepoKind::kDataset);
  const RepoCache cache(settings, address.repo, RepoKind::kDataset);
  const std::string& revision = address.revision;
  Listing listing{.commit = IsCommitHash(revision) ? revision : cache.CommitOf(revision)};
  if (IsCommitHash(listing.commit)) listing.files = cache.FilesOf(listing.commit);
  const bool is_known = !listing.files.empty();

  absl::Status without_hub;
  if (settings.offline) {
    without_hub = absl::FailedPreconditionError(
        "it is not all in the cache, and HF_HUB_OFFLINE is set; unset that to download");
  } else if (!is_known || listing.commit != revision) {
    absl::StatusOr<Listing> fresh = hub.List(revision, /*retry=*/!is_known);
    without_hub = fresh.status();
    if (fresh.ok()) listing = *std::move(fresh);
  }
  if (!without_hub.ok() && !is_known) return without_hub;

  OCTET_ASSIGN_OR_RETURN(const Names names, ChooseFiles(listing.files, address.path, split));
  std::vector<fs::path> paths;
  for (const std::string& name : names) {
    paths.push_back(cache.Snapshot(listing.commit) / name);
    if (cache.Has(listing.commit, name)) continue;
    OCTET_RETURN_IF_ERROR(without_hub);
    OCTET_ASSIGN_OR_RETURN(const RemoteFile file, hub.LookUp(listing.commit, name, /*retry=*/true));
    if (!file.exists) return absl::UnavailableError("the Hub lists " + name + " but lacks it");
    OCTET_RETURN_IF_ERROR(cache.Add(listing.commit, name, file.etag, [&](const fs::path& partial) {
      return hub.Download(file, partial, [&](int64_t bytes) {
        if (progress) progress("downloading " + name, bytes, file.size, "bytes");
      });
    }));
  }
  // Only now, so that a failed update leaves the old commit to serve offline.
  cache.NoteFiles(listing.commit, listing.files);
  if (revision != listing.commit) cache.NoteCommit(revision, listing.commit);
  if (!without_hub.ok() && !settings.offline) {
    spdlog::warn("Using the cached copy of {}, as the Hub did not serve it: {}", address.repo,
                 static_cast<std::string>(without_hub.message()));
  }
  return paths;
}

}  // namespace

absl::StatusOr<std::vector<fs::path>> FetchDataset(const std::string& address, Split split,
                                                   const ProgressFn& progress,
                                                   const HubSettings& settings) {
  const absl::StatusOr<Address> parsed = ParseAddress(address);
  if (!parsed.ok()) return At(address, parsed.status());
  OCTET_RETURN_IF_ERROR(CheckEndpoint(settings));
  absl::StatusOr<std::vector<fs::path>> paths = Fetch(*parsed, split, progress, settings);
  if (paths.ok()) return paths;
  if (!absl::IsUnavailable(paths.status())) return At(address, paths.status());
  return absl::UnavailableError(absl::StrCat("cannot fetch ", address, ": ",
                                             paths.status().message(),
                                             "; check the network and HF_ENDPOINT and run again"));
}

}  // namespace octet
