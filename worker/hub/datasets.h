#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/progress.h"
#include "common/status.h"
#include "worker/hub/hub_settings.h"

namespace octet {

enum class Split { kTrain, kEval };

// Fetches the files of hf://datasets/OWNER/NAME[@REVISION][/PATH] into the cache that
// huggingface_hub uses, all from one commit, and returns them sorted by name.
//
// A PATH that is a file or a glob means just those files. A folder, or none, means its Parquet and
// JSON files of `split`, going by their names. The cache serves alone when the Hub cannot be
// reached. Several processes may ask at once. `progress` may be empty.
absl::StatusOr<std::vector<std::filesystem::path>> FetchDataset(
    const std::string& address, Split split, const ProgressFn& progress,
    const HubSettings& settings = HubSettings::FromEnvironment());

}  // namespace octet
