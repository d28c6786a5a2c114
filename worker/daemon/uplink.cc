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

struct StreamOutcome {
  bool welcomed = false;
  absl::Status status;
};

StreamOutcome RunStream(const rpc::Connection& connection, Agent& agent, bool wait_for_server,
                        const std::stop_token& stop) {
  const std::unique_ptr<grpc::ClientContext> context = connection.NewContext();
  context->set_wait_for_ready(wait_for_server);
  const std::stop_callback cancel(stop, [&] { context->TryCancel(); });
  const auto stub = v1::WorkerService::NewStub(connection.channel());
  const auto stream = stub->Connect(context.get());
  StreamOutcome outcome;
  if (stream->Write(agent.Greet())) {
    const std::jthread writer([&](const std::stop_token& ended) {
      while (const std::optional<v1::ConnectRequest> message = agent.NextMessage(ended)) {
        if (!stream->Write(*message)) break;
      }
    });
    v1::ConnectResponse command;
    while (stream->Read(&command)) {
      if (command.has_welcome()) {
        outcome.welcomed = true;
        spdlog::info("connected to a server of version {}", command.welcome().server_version());
      }
      agent.Obey(command);
    }
    agent.NoteDisconnect();
  }
  outcome.status = rpc::FromGrpc(stream->Finish());
  return outcome;
}

}  // namespace

absl::Status KeepConnected(const rpc::Connection& connection, Agent& agent,
                           const std::stop_token& stop) {
  bool ever_welcomed = false;
  absl::Status last_status;
  while (true) {
    // The first try fails at once, so that its cause is logged. The next waits for the server.
    const StreamOutcome outcome =
        RunStream(connection, agent, absl::IsUnavailable(last_status), stop);
    if (stop.stop_requested()) return absl::OkStatus();
    ever_welcomed |= outcome.welcomed;
    if (!ever_welcomed &&
        (absl::IsUnauthenticated(outcome.status) || absl::IsPermissionDenied(outcome.status))) {
      return absl::PermissionDeniedError(outcome.status.message());
    }
    if (outcome.welcomed || outcome.status != last_status) {
      spdlog::warn("no connection to the server; trying again: {}", outcome.status.ToString());
    }
    last_status = outcome.status;
    Pause(std::chrono::milliseconds(absl::IsUnavailable(last_status) ? 50 : 1000), stop);
  }
}

}  // namespace octet::worker
