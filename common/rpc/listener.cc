#include "common/rpc/listener.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/rpc/token.h"
#include "common/rpc/transport.h"

namespace octet::rpc {

absl::StatusOr<Listener> Listener::Create(const ListenerOptions& options) {
  Listener listener;
  OCTET_ASSIGN_OR_RETURN(listener.address_, Address::Parse(options.listen));
  const bool tls = !options.tls_cert.empty();
  const bool tokens = !options.token_file.empty();
  if (tls == options.tls_key.empty()) {
    return absl::InvalidArgumentError("give both --tls-cert and --tls-key, or neither");
  }
  if (tokens == options.worker_token_file.empty()) {
    return absl::InvalidArgumentError("give both --token-file and --worker-token-file, or neither");
  }
  if (!listener.address_.IsLoopback() && !options.insecure && !(tls && tokens)) {
    return absl::InvalidArgumentError(absl::StrCat(
        options.listen,
        " is not a loopback address, so it needs TLS (--tls-cert, --tls-key) and tokens "
        "(--token-file, --worker-token-file); on a network that you trust, pass --insecure"));
  }
  if (tls) {
    OCTET_ASSIGN_OR_RETURN(listener.certificate_, ReadPem(options.tls_cert, "CERTIFICATE"));
    OCTET_ASSIGN_OR_RETURN(listener.key_, ReadPem(options.tls_key, "PRIVATE KEY"));
  }
  if (tokens) {
    OCTET_ASSIGN_OR_RETURN(listener.client_token_, ReadToken(options.token_file));
    OCTET_ASSIGN_OR_RETURN(listener.worker_token_, ReadToken(options.worker_token_file));
    if (listener.client_token_ == listener.worker_token_) {
      return absl::InvalidArgumentError(
          absl::StrCat(options.token_file, " and ", options.worker_token_file,
                       " hold the same token; give clients and workers different ones"));
    }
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

absl::Status Listener::Admit(const grpc::ServerContext& context, Caller caller) const {
  if (client_token_.empty()) return absl::OkStatus();
  const auto header = context.client_metadata().find(kTokenHeader);
  if (header == context.client_metadata().end()) {
    return absl::UnauthenticatedError(
        "the server needs a token; pass --token-file or set OCTET_TOKEN");
  }
  const absl::string_view token =
      absl::StripPrefix({header->second.data(), header->second.size()}, kTokenPrefix);
  const bool is_client = IsSameToken(token, client_token_);
  const bool is_worker = IsSameToken(token, worker_token_);
  if (caller == Caller::kClient ? is_client : is_worker) return absl::OkStatus();
  if (is_worker) return absl::PermissionDeniedError("that is the workers' token; use the clients'");
  if (is_client) return absl::PermissionDeniedError("that is the clients' token; use the workers'");
  return absl::UnauthenticatedError("the token is wrong; check --token-file or OCTET_TOKEN");
}

}  // namespace octet::rpc
