#include "common/json_object.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "common/files.h"

namespace octet {
namespace {

using nlohmann::json;

constexpr int kMaxDepth = 64;

bool IsDeeperThan(const json& value, int depth) {
  if (!value.is_structured()) return false;
  if (depth == 0) return true;
  for (const json& child : value) {
    if (IsDeeperThan(child, depth - 1)) return true;
  }
  return false;
}

// Drops the library's "[json.exception...] " and its echo of the input, which may be binary.
std::string ReasonOf(const json::exception& error) {
  std::string_view reason = error.what();
  reason.remove_prefix(reason.find(' ') + 1);
  return std::string(reason.substr(0, reason.find("; last read")).substr(0, 200));
}

}  // namespace

absl::StatusOr<json> ParseJsonObject(std::string_view text) {
  json value;
  try {
    value = json::parse(text);
  } catch (const json::exception& error) {
    return absl::InvalidArgumentError(absl::StrCat("not valid JSON (", ReasonOf(error), ")"));
  }
  if (!value.is_object()) return absl::InvalidArgumentError("not a JSON object");
  if (IsDeeperThan(value, kMaxDepth)) {
    return absl::InvalidArgumentError(absl::StrCat("JSON nested over ", kMaxDepth, " deep"));
  }
  return value;
}

absl::StatusOr<json> ReadJsonObject(const std::filesystem::path& file) {
  OCTET_ASSIGN_OR_RETURN(const MappedFile mapped, MappedFile::Open(file));
  absl::StatusOr<json> value = ParseJsonObject(mapped.bytes());
  if (value.ok()) return value;
  return absl::InvalidArgumentError(absl::StrCat(file.string(), ": ", value.status().message(),
                                                 "; correct the file or download it again"));
}

std::string Brief(const json& value) {
  constexpr size_t kMaxLength = 80;
  const std::string text =
      value.dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace);
  return text.size() <= kMaxLength ? text : text.substr(0, kMaxLength) + "...";
}

}  // namespace octet
