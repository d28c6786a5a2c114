#pragma once

#include <memory>
#include <string>

#include "common/rpc/address.h"
#include "common/status.h"

namespace grpc {
class Channel;
class ClientContext;
}  // namespace grpc

namespace octet::rpc {

// The flags that a client and a worker share.
struct ConnectionOptions {
  // --server
  std::string server = kDefaultServerAddress;
  // --tls-ca: a PEM file with the authority of the server's certificate. It turns TLS on.
  std::string tls_ca;
  // --token-file. Without it the token is $OCTET_TOKEN, if that is set.
  std::string token_file;
  // --insecure: allows an address other than loopback without TLS or without a token.
  bool insecure = false;
};

// Refuses an address other than loopback unless it has TLS and a token, or `insecure`.
absl::Status CheckAccess(const ConnectionOptions& options);

// A channel to the coordinator that notices a dead peer within seconds and redials at least once a
// second, with the token that its calls carry.
class Connection {
 public:
  // Checks the options and reads their files. The first call dials.
  static absl::StatusOr<Connection> Open(const ConnectionOptions& options);

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  // Every call takes a new one.
  std::unique_ptr<grpc::ClientContext> NewContext() const;

 private:
  std::shared_ptr<grpc::Channel> channel_;
  std::string token_;
};

}  // namespace octet::rpc
