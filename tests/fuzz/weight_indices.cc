#include <algorithm>

#include "tests/fuzz/target.h"
#include "worker/checkpoint/weight_index.h"

namespace octet::fuzz {
namespace {

absl::Status Parse(std::string_view bytes, const std::filesystem::path& scratch) {
  OCTET_ASSIGN_OR_RETURN(const auto names, ReadShardNames(Put(scratch / kWeightIndexFile, bytes)));
  const auto is_beside = [&](const std::string& name) {
    const std::filesystem::path file = (scratch / name).lexically_normal();
    return file.has_filename() &&
           file.parent_path() == (scratch / "").lexically_normal().parent_path();
  };
  return Holds(!names.empty() && std::ranges::all_of(names, is_beside),
               "the shards lie beside their index");
}

}  // namespace

Target WeightIndices() {
  return {
      {R"({"metadata": {"total_size": 8}, "weight_map": {"a": "model-1-of-2.safetensors", "b": "x..y"}})",
       R"({"weight_map": {"a/b/c/weight": "1.safetensors", "a/b/c/bias": "1.safetensors"}})"},
      Parse};
}

}  // namespace octet::fuzz
