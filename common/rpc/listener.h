#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/rpc/address.h"
#include "common/status.h"

namespace grpc {
class Server;
class ServerContext;
class Service;
}  // namespace grpc

namespace octet::rpc {

struct ListenerOptions {
  // --listen. Port 0 lets the kernel choose.
  std::string listen = kDefaultServerAddress;
  // --tls-cert and --tls-key: PEM files, both or neither.
  std::string tls_cert;
  std::string tls_key;
  // --token-file and --worker-token-file: both or neither, with different tokens.
  std::string token_file;
  std::string worker_token_file;
  // --insecure: allows an address other than loopback without TLS or without tokens.
  bool insecure = false;
};

enum class Caller { kClient, kWorker };

// The server's side of a Connection: an address, and who may call there.
class Listener {
 public:
  // Checks the options and reads their files, but binds nothing. Refuses an address other than
  // loopback unless it has TLS and tokens, or `insecure`.
  static absl::StatusOr<Listener> Create(const ListenerOptions& options);

  // Binds the address, which no other server may share, and serves `services` with health checks
  // and reflection.
  absl::StatusOr<std::unique_ptr<grpc::Server>> Serve(
      const std::vector<std::unique_ptr<grpc::Service>>& services);

  // After Serve, with the port that was bound.
  const Address& address() const { return address_; }

  // Whether the call carries the token of `caller`. With no tokens set, every call does.
  absl::Status Admit(const grpc::ServerContext& context, Caller caller) const;

 private:
  Address address_;
  std::string certificate_;
  std::string key_;
  std::string client_token_;
  std::string worker_token_;
};

}  // namespace octet::rpc
