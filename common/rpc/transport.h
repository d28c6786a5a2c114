#pragma once

#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/files.h"

// What both ends of a connection must agree on.
namespace octet::rpc {

// Each end pings this often, and drops a peer that does not answer in time.
inline constexpr int kPingIntervalMs = 5'000;
inline constexpr int kPingTimeoutMs = 15'000;

// A PEM file that has a block of `kind`, such as "CERTIFICATE" or "PRIVATE KEY".
inline absl::StatusOr<std::string> ReadPem(const std::string& path, const std::string& kind) {
  OCTET_ASSIGN_OR_RETURN(std::string text, ReadFile(path));
  if (!absl::StrContains(text, kind + "-----")) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": expected a PEM file with a ", kind));
  }
  return text;
}

}  // namespace octet::rpc
