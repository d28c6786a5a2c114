#pragma once

#include <string>

#include "absl/status/statusor.h"

// What both ends of a connection must agree on.
namespace octet::rpc {

// Each end pings this often, and drops a peer that does not answer in time.
inline constexpr int kPingIntervalMs = 5'000;
inline constexpr int kPingTimeoutMs = 15'000;

// A PEM file that has a block of `kind`, such as "CERTIFICATE" or "PRIVATE KEY".
absl::StatusOr<std::string> ReadPem(const std::string& path, const std::string& kind);

// Call it before gRPC first uses TLS.
void StartOpenSsl();

}  // namespace octet::rpc
