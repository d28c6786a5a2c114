#include "common/rpc/listener.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "absl/strings/str_cat.h"
#include "common/rpc/transport.h"

namespace octet::rpc {

absl::StatusOr<Listener> Listener::Create(const ListenerOptions& options) {
  Listener listener;
  OCTET_ASSIGN_OR_RETURN(listener.address_, Address::Parse(options.listen));
  const bool tls = !options.tls_cert.empty();
  if (tls == options.tls_key.empty()) {
    return absl::InvalidArgumentError("give both --tls-cert and --tls-key, or neither");
  }
  if (!listener.address_.IsLoopback() && !options.insecure && !(tls && options.has_tokens)) {
    return absl::InvalidArgumentError(absl::StrCat(
        options.listen,
        " is not a loopback address, so it needs TLS (--tls-cert, --tls-key) and tokens "
        "(--worker-token-file, and --token-file or --users-file); on a network that you trust, "
        "pass --insecure"));
  }
  if (tls) {
    OCTET_ASSIGN_OR_RETURN(listener.certificate_, ReadPem(options.tls_cert, "CERTIFICATE"));
    OCTET_ASSIGN_OR_RETURN(listener.key_, ReadPem(options.tls_key, "PRIVATE KEY"));
  }
  return listener;
}

absl::StatusOr<std::unique_ptr<grpc::Server>> Listener::Serve(
    const std::vector<std::unique_ptr<grpc::Service>>& services) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kPingIntervalMs / 2);
  std::shared_ptr<grpc::ServerCredentials> credentials = grpc::InsecureServerCredentials();
  if (!certificate_.empty()) {
    StartOpenSsl();
    grpc::SslServerCredentialsOptions tls;
    tls.pem_key_cert_pairs.push_back({.private_key = key_, .cert_chain = certificate_});
    credentials = grpc::SslServerCredentials(tls);
  }
  int port = 0;
  builder.AddListeningPort(address_.ToString(), credentials, &port);
  for (const auto& service : services) builder.RegisterService(service.get());
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr || port == 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot listen on ", address_.ToString(),
        "; check that the address is this machine's and that no other program has the port",
        certificate_.empty() ? "" : ", and that the TLS key belongs to the certificate"));
  }
  address_.port = port;
  return server;
}

}  // namespace octet::rpc
