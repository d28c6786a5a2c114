#include "kernels/cuda/algorithm_cache.h"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace octet::cuda {

// A line is the kind, the algorithm's words, and a full stop that shows it to be whole.
AlgorithmCache::AlgorithmCache(const std::string& folder, const std::string& card) {
  if (folder.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder + "/products", ignored);
  file_ = absl::StrCat(folder, "/products/", absl::StrReplaceAll(card, {{" ", "-"}, {"/", "-"}}),
                       "-", cublasLtGetVersion());
  std::ifstream file(file_);
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string kind;
    std::string end;
    cublasLtMatmulAlgo_t algorithm{};
    words >> kind;
    for (uint64_t& word : algorithm.data) words >> word;
    if (words >> end && end == ".") algorithms_[kind] = algorithm;
  }
}

const cublasLtMatmulAlgo_t* AlgorithmCache::Find(const std::string& kind) const {
  const auto entry = algorithms_.find(kind);
  return entry == algorithms_.end() ? nullptr : &entry->second;
}

void AlgorithmCache::Add(const std::string& kind, const cublasLtMatmulAlgo_t& algorithm) {
  algorithms_[kind] = algorithm;
  // One write, so that the lines of several ranks do not mix.
  std::ofstream(file_, std::ios::app)
      << absl::StrCat(kind, " ", absl::StrJoin(algorithm.data, " "), " .\n");
}

}  // namespace octet::cuda
