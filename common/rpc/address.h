#pragma once

#include <string>

#include "common/status.h"

namespace octet::rpc {

inline constexpr char kDefaultServerAddress[] = "127.0.0.1:7470";

struct Address {
  // A name or a numeric address; an IPv6 one keeps its brackets.
  std::string host;
  int port = 0;

  // Takes HOST:PORT and [IPV6]:PORT.
  static absl::StatusOr<Address> Parse(const std::string& text);

  // True for `localhost`, 127.0.0.0/8 and [::1]. No name is looked up.
  bool IsLoopback() const;
  std::string ToString() const;
};

}  // namespace octet::rpc
