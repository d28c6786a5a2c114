#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/progress.h"
#include "common/status.h"
#include "worker/hub/hub_settings.h"

namespace octet {

enum class HubFiles {
  kConfig,     // config.json, and generation_config.json if there is one
  kWeights,    // model.safetensors, or an index and its shards
  kTokenizer,  // whichever tokenizer files and chat template the model has, perhaps none
};

struct ModelFolder {
  std::filesystem::path path;
  // Empty for a local folder.
  std::string commit;
};

// Finds the folder that holds a model's files. An absolute path is that folder. Anything else is a
// Hub id, whose `wanted` files at `revision` (a branch, tag or commit; empty means main) are
// fetched into the cache that huggingface_hub uses, all from one commit. The cache serves alone
// when the Hub cannot be reached. Several processes may ask at once. `progress` may be empty.
absl::StatusOr<ModelFolder> ResolveModel(
    const std::string& path_or_id, const std::string& revision, const std::vector<HubFiles>& wanted,
    const ProgressFn& progress, const HubSettings& settings = HubSettings::FromEnvironment());

}  // namespace octet
