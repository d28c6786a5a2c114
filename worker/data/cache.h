#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/progress.h"
#include "worker/data/prepare.h"
#include "worker/data/token_file.h"

namespace octet {

struct Corpus {
  std::vector<DataFile> files;
  std::unique_ptr<TokenFile> tokens;
};

// The samples of `paths`, from a token file under CacheFolder() that is named for their content,
// the tokenizer's and the settings. One that is missing or damaged is built, by one process while
// any others wait for it.
absl::StatusOr<Corpus> LoadCorpus(std::span<const std::filesystem::path> paths,
                                  const DataSettings& settings, const ProgressFn& progress);

}  // namespace octet
