#pragma once

#include <string>

#include "common/rpc/address.h"
#include "common/status.h"

namespace octet::worker {

// Where a worker's ranks listen for the ranks of other workers.
class Network {
 public:
  // Takes --interface and --advertise-address, of which either may be empty, and refuses what this
  // machine does not have. With neither, ranks use the address from which it reaches `server`.
  static absl::StatusOr<Network> Create(const std::string& interface, const std::string& address,
                                        const rpc::Address& server);

  // As it was given.
  const std::string& interface() const { return interface_; }
  bool IsLoopback() const;
  // Numeric. It may have to look the server's name up.
  absl::StatusOr<std::string> FindAddress() const;

 private:
  std::string interface_;
  std::string address_;
  rpc::Address server_;
};

}  // namespace octet::worker
