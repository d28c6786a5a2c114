#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "common/files.h"

namespace octet {

// N, if the name is `prefix` and then N as it is usually written.
inline std::optional<int64_t> NumberAfter(std::string_view prefix, const std::string& name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  const std::string digits = name.substr(prefix.size());
  int64_t number = 0;
  if (!absl::SimpleAtoi(digits, &number) || number < 0 || std::to_string(number) != digits) {
    return std::nullopt;
  }
  return number;
}

// Those numbers for a folder's entries, rising. A missing folder has none.
inline absl::StatusOr<std::vector<int64_t>> NumberedEntries(const std::filesystem::path& folder,
                                                            std::string_view prefix) {
  OCTET_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(folder));
  std::vector<int64_t> numbers;
  for (const std::string& name : names) {
    if (const auto number = NumberAfter(prefix, name)) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace octet
