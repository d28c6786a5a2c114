#include "worker/daemon/uplink.h"

#include <grpcpp/channel.h>
#include <spdlog/spdlog.h>

#include <chrono>
#include <thread>

#include "common/daemon.h"
#include "common/rpc/status.h"
#include "octet/v1/worker_service.grpc.pb.h"
#include "worker/daemon/agent.h"

namespace octet::worker {
namespace {

struct Session {
  bool welcomed = false;
  absl::Status end;
};

Session RunSession(const rpc::Connection& connection, Agent& agent, bool wait_for_server,
                   const std::stop_token& stop) {
  const std::unique_ptr<grpc::ClientContext> context = connection.NewContext();
  context->set_wait_for_ready(wait_for_server);
  const std::stop_callback cancel(stop, [&] { context->TryCancel(); });
  const auto stub = v1::WorkerService::NewStub(connection.channel());
  const auto stream = stub->Connect(context.get());
  Session session;
  if (stream->Write(agent.Greet())) {
    const std::jthread writer([&](const std::stop_token& ended) {
      while (const std::optional<v1::ConnectRequest> message = agent.NextMessage(ended)) {
        if (!stream->Write(*message)) break;
      }
    });
    v1::ConnectResponse command;
    while (stream->Read(&command)) {
      if (command.has_welcome()) {
        session.welcomed = true;
        spdlog::info("connected to a server of version {}", command.welcome().server_version());
      }
      agent.Obey(command);
    }
    agent.NoteDisconnect();
  }
  session.end = rpc::FromGrpc(stream->Finish());
  return session;
}

}  // namespace

absl::Status KeepConnected(const rpc::Connection& connection, Agent& agent,
                           const std::stop_token& stop) {
  bool ever_welcomed = false;
  absl::Status last_end;
  while (true) {
    // The first try fails at once, so that its cause is logged. The next waits for the server.
    const Session session = RunSession(connection, agent, absl::IsUnavailable(last_end), stop);
    if (stop.stop_requested()) return absl::OkStatus();
    ever_welcomed |= session.welcomed;
    if (!ever_welcomed &&
        (absl::IsUnauthenticated(session.end) || absl::IsPermissionDenied(session.end))) {
      return absl::PermissionDeniedError(session.end.message());
    }
    if (session.welcomed || session.end != last_end) {
      spdlog::warn("no connection to the server; trying again: {}", session.end.ToString());
    }
    last_end = session.end;
    Pause(std::chrono::milliseconds(absl::IsUnavailable(last_end) ? 50 : 1000), stop);
  }
}

}  // namespace octet::worker
