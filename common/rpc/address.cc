#include "common/rpc/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace octet::rpc {
namespace {

std::optional<in6_addr> ParseBracketed(const std::string& host) {
  in6_addr address;
  if (host.size() > 2 && host.front() == '[' && host.back() == ']' &&
      inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &address) == 1) {
    return address;
  }
  return std::nullopt;
}

bool IsHost(const std::string& host) {
  const auto fits = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  };
  return ParseBracketed(host) || (!host.empty() && std::ranges::all_of(host, fits));
}

}  // namespace

absl::StatusOr<Address> Address::Parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  Address address{.host = text.substr(0, colon)};
  if (colon == std::string::npos || !IsHost(address.host) ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return absl::InvalidArgumentError(absl::StrCat(
        "`", text, "` is not an address; write HOST:PORT, such as ", kDefaultServerAddress));
  }
  return address;
}

bool Address::IsLoopback() const {
  if (const std::optional<in6_addr> v6 = ParseBracketed(host)) return IN6_IS_ADDR_LOOPBACK(&*v6);
  in_addr v4;
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  return absl::AsciiStrToLower(host) == "localhost";
}

std::string Address::ToString() const { return absl::StrCat(host, ":", port); }

}  // namespace octet::rpc
