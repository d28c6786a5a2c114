#include "worker/hub/repo.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace octet {

bool IsRepoId(const std::string& id) {
  const std::vector<std::string> parts = absl::StrSplit(id, '/');
  const auto is_name = [](const std::string& part) {
    return !part.empty() && part.size() <= 96 && part.front() != '.' &&
           std::all_of(part.begin(), part.end(), [](char c) {
             return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
           });
  };
  return parts.size() <= 2 && std::all_of(parts.begin(), parts.end(), is_name) &&
         !absl::StrContains(id, "--");
}

bool IsPlainPath(const std::string& path) {
  const std::vector<std::string> parts = absl::StrSplit(path, '/');
  const auto is_odd = [](const std::string& part) { return part.empty() || part == ".."; };
  return std::ranges::none_of(parts, is_odd) && std::ranges::none_of(path, absl::ascii_iscntrl);
}

}  // namespace octet
