#include "worker/checkpoint/weight_index.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/json_object.h"

namespace octet {
namespace {

bool IsPlainName(const std::string& name) {
  return !name.empty() && name.front() != '.' && std::none_of(name.begin(), name.end(), [](char c) {
    return c == '/' || absl::ascii_iscntrl(c);
  });
}

}  // namespace

absl::StatusOr<std::set<std::string>> ReadShardNames(const std::filesystem::path& index) {
  OCTET_ASSIGN_OR_RETURN(const nlohmann::json document, ReadJsonObject(index));
  const auto map = document.find("weight_map");
  if (map == document.end() || !map->is_object() || map->empty()) {
    return absl::InvalidArgumentError(
        index.string() + ": `weight_map` lists no tensors; download or save the model again");
  }
  std::set<std::string> names;
  for (const auto& [tensor, file] : map->items()) {
    if (!file.is_string() || !IsPlainName(file.get<std::string>())) {
      return absl::InvalidArgumentError(absl::StrCat(index.string(), ": `weight_map` puts ",
                                                     Brief(tensor), " in ", Brief(file),
                                                     "; name a file beside the index"));
    }
    names.insert(file.get<std::string>());
  }
  return names;
}

}  // namespace octet
