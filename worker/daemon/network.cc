#include "worker/daemon/network.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/files.h"

namespace octet::worker {
namespace {

using Lookup = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

// Null when there is no such host.
Lookup LookUp(const std::string& host, int port, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  return {error == 0 ? found : nullptr, freeaddrinfo};
}

// Empty unless it is an IP address.
std::string NumericForm(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) {
    return "";
  }
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

absl::StatusOr<std::string> AddressOfInterface(const std::string& name) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return FileError("list", "the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  std::set<std::string> others;
  // IPv4 addresses come first.
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    std::string address = NumericForm(entry->ifa_addr);
    if (address.empty()) continue;
    if (entry->ifa_name == name) return address;
    others.insert(entry->ifa_name);
  }
  return absl::InvalidArgumentError(absl::StrCat("--interface ", name,
                                                 " has no IP address on this machine; use one of ",
                                                 absl::StrJoin(others, ", ")));
}

absl::StatusOr<std::string> OwnAddress(const std::string& address) {
  const Lookup parsed = LookUp(address, 0, AI_NUMERICHOST);
  if (parsed != nullptr) {
    const Descriptor probe(socket(parsed->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    std::string numeric = NumericForm(parsed->ai_addr);
    if (numeric != "0.0.0.0" && numeric != "::" &&
        bind(probe.get(), parsed->ai_addr, parsed->ai_addrlen) == 0) {
      return numeric;
    }
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "--advertise-address ", address, " is not an IP address of this machine; see `ip address`"));
}

}  // namespace

absl::StatusOr<Network> Network::Create(const std::string& interface, const std::string& address,
                                        const rpc::Address& server) {
  Network network;
  network.interface_ = interface;
  network.server_ = server;
  if (!interface.empty()) {
    OCTET_ASSIGN_OR_RETURN(network.address_, AddressOfInterface(interface));
  }
  if (!address.empty()) {
    OCTET_ASSIGN_OR_RETURN(network.address_, OwnAddress(address));
  }
  if (network.address_.empty() && server.IsLoopback()) network.address_ = "127.0.0.1";
  return network;
}

bool Network::IsLoopback() const { return address_.starts_with("127.") || address_ == "::1"; }

absl::StatusOr<std::string> Network::FindAddress() const {
  if (!address_.empty()) return address_;
  const std::string host(absl::StripSuffix(absl::StripPrefix(server_.host, "["), "]"));
  const Lookup server = LookUp(host, server_.port, 0);
  for (const addrinfo* entry = server.get(); entry != nullptr; entry = entry->ai_next) {
    // Connecting a datagram socket picks a route and sends nothing.
    const Descriptor probe(socket(entry->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_storage own{};
    socklen_t size = sizeof(own);
    if (connect(probe.get(), entry->ai_addr, entry->ai_addrlen) == 0 &&
        getsockname(probe.get(), reinterpret_cast<sockaddr*>(&own), &size) == 0) {
      return NumericForm(reinterpret_cast<sockaddr*>(&own));
    }
  }
  return absl::InternalError(absl::StrCat("cannot tell from which address the worker reaches ",
                                          server_.ToString(),
                                          "; start it with --interface or --advertise-address"));
}

}  // namespace octet::worker
