#include "common/rpc/connection.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "common/rpc/token.h"
#include "common/rpc/transport.h"
#include "common/status.h"

namespace octet::rpc {
namespace {

// Empty when there is none.
absl::StatusOr<std::string> FindToken(const ConnectionOptions& options) {
  if (!options.token_file.empty()) return ReadToken(options.token_file);
  const char* variable = std::getenv(kTokenVariable);
  if (variable == nullptr || *variable == '\0') return "";
  return ParseToken(variable, kTokenVariable);
}

grpc::ChannelArguments Arguments(const Address& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // A server that starts again may have another address under its name. The default is 30 s.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  if (address.IsLoopback()) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return arguments;
}

}  // namespace

absl::Status CheckAccess(const ConnectionOptions& options) {
  OCTET_ASSIGN_OR_RETURN(const Address address, Address::Parse(options.server));
  OCTET_ASSIGN_OR_RETURN(const std::string token, FindToken(options));
  if (address.IsLoopback() || options.insecure || (!options.tls_ca.empty() && !token.empty())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat(options.server,
                   " is not a loopback address, so it needs TLS (--tls-ca) and a token "
                   "(--token-file or OCTET_TOKEN); on a network that you trust, pass --insecure"));
}

absl::StatusOr<Connection> Connection::Open(const ConnectionOptions& options) {
  OCTET_RETURN_IF_ERROR(CheckAccess(options));
  OCTET_ASSIGN_OR_RETURN(const Address address, Address::Parse(options.server));
  Connection connection;
  OCTET_ASSIGN_OR_RETURN(connection.token_, FindToken(options));
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  if (!options.tls_ca.empty()) {
    StartOpenSsl();
    grpc::SslCredentialsOptions tls;
    OCTET_ASSIGN_OR_RETURN(tls.pem_root_certs, ReadPem(options.tls_ca, "CERTIFICATE"));
    credentials = grpc::SslCredentials(tls);
  }
  // With the scheme spelled out, a host named `unix` or `dns` is still a host.
  connection.channel_ =
      grpc::CreateCustomChannel("dns:///" + address.ToString(), credentials, Arguments(address));
  return connection;
}

std::unique_ptr<grpc::ClientContext> Connection::NewContext() const {
  auto context = std::make_unique<grpc::ClientContext>();
  if (!token_.empty()) context->AddMetadata(kTokenHeader, kTokenPrefix + token_);
  return context;
}

}  // namespace octet::rpc
