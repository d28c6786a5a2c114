#pragma once

#include <random>
#include <string>

#include "absl/strings/str_format.h"

namespace octet::client {

// 128 bits from the system's random source, in hexadecimal.
inline std::string NewSecret() {
  std::random_device source("/dev/urandom");
  return absl::StrFormat("%08x%08x%08x%08x", source(), source(), source(), source());
}

}  // namespace octet::client
