#pragma once

#include <string>

#include "absl/strings/str_replace.h"

namespace octet {

// Whether `path` has a character that makes it a pattern.
inline bool IsGlob(const std::string& path) {
  return path.find_first_of("*?[{") != std::string::npos;
}

// The pattern that matches `path` alone.
inline std::string EscapedForGlob(const std::string& path) {
  return absl::StrReplaceAll(
      path, {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}, {"{", "\\{"}});
}

}  // namespace octet
