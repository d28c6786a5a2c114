#include <algorithm>

#include "absl/strings/str_split.h"
#include "tests/fuzz/target.h"
#include "worker/hub/dataset_files.h"

namespace octet::fuzz {
namespace {

// An input has the names of a data set's files on the Hub, one a line.
absl::Status Parse(std::string_view bytes, const std::filesystem::path& /*scratch*/) {
  const std::vector<std::string> all = absl::StrSplit(std::string(bytes), '\n', absl::SkipEmpty());
  const auto is_listed = [&](const std::string& name) { return std::ranges::count(all, name) > 0; };
  for (const auto& [path, split] :
       {std::pair("", Split::kTrain), {"en", Split::kEval}, {"**/*.{parquet,gz}", Split::kTrain}}) {
    OCTET_ASSIGN_OR_RETURN(const std::vector<std::string> chosen, ChooseFiles(all, path, split));
    OCTET_RETURN_IF_ERROR(Holds(
        !chosen.empty() && std::ranges::is_sorted(chosen) && std::ranges::all_of(chosen, is_listed),
        "some of the listed files are chosen, in order"));
  }
  return absl::OkStatus();
}

}  // namespace

Target Listings() {
  return {{"README.md\nen/train-00000-of-00001.parquet\nen/train_sft-00000-of-00001-9f.parquet\n"
           "en/test-00000-of-00001.parquet",
           "dataset_info.json\nen/train/1.jsonl.gz\nen/train/2.jsonl\nen/dev.json"},
          Parse};
}

}  // namespace octet::fuzz
