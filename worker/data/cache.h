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
  std::unique_ptr<Documents> samples;
  DataCounts counts;
  // The file, place and fault of the first row that was skipped. Empty if none was.
  std::string first_bad_row;
  // What had to be inferred about a file, as lines for the log.
  std::vector<std::string> notices;
};

// The samples of `paths`. A `.bin` is mapped where it lies. The others come from a token file under
// CacheFolder() that is named for their content, the tokenizer's and the settings. One that is
// missing or damaged is built, by one process while any others wait for it.
absl::StatusOr<Corpus> LoadCorpus(std::span<const std::filesystem::path> paths,
                                  const v1::DataSpec& spec, const DataSettings& settings,
                                  const ProgressFn& progress);

}  // namespace octet
