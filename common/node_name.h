#pragma once

#include <algorithm>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"

namespace octet {

// A worker's name appears in labels, logs and terminals, so it is held to a host name's form.
inline absl::Status CheckNodeName(const std::string& name) {
  const auto fits = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  };
  if (!name.empty() && name.size() <= 253 && std::ranges::all_of(name, fits)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "a worker's --name has 1 to 253 letters, digits, dots, hyphens and underscores");
}

}  // namespace octet
