#include "server/services.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "common/rpc/status.h"
#include "octet/v1/job_service.grpc.pb.h"
#include "octet/v1/node_service.grpc.pb.h"
#include "octet/v1/worker_service.grpc.pb.h"
#include "server/coordinator.h"
#include "server/rpc_latency.h"
#include "server/views.h"

namespace octet::server {
namespace {

using grpc::ServerContext;

// What the three services share: no handler runs before its caller is admitted.
template <typename Base, rpc::Caller kCaller>
class Guarded : public Base {
 public:
  Guarded(Coordinator& coordinator, const rpc::Listener& listener, RpcLatency& latency)
      : coordinator_(coordinator), listener_(listener), latency_(latency) {}

 protected:
  using Handler = std::function<absl::Status(Coordinator&)>;

  grpc::Status Answer(const char* method, ServerContext* context, const Handler& handler) {
    const auto start = std::chrono::steady_clock::now();
    grpc::Status status = Stream(context, handler);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    latency_.Observe(method, time.count());
    return status;
  }

  grpc::Status Stream(ServerContext* context, const Handler& handler) {
    const absl::Status admitted = listener_.Admit(*context, kCaller);
    return rpc::ToGrpc(admitted.ok() ? handler(coordinator_) : admitted);
  }

 private:
  Coordinator& coordinator_;
  const rpc::Listener& listener_;
  RpcLatency& latency_;
};

template <typename Message>
absl::Status Reply(absl::StatusOr<Message> result, Message* response) {
  if (!result.ok()) return result.status();
  *response = *std::move(result);
  return absl::OkStatus();
}

absl::Status SendNews(Coordinator& coordinator, ServerContext& context,
                      const v1::WatchJobRequest& request,
                      grpc::ServerWriter<v1::WatchJobResponse>& writer) {
  v1::WatchJobResponse news;
  int64_t step = request.after_step();
  while (!IsFinal(news.job()) || (!news.steps().empty() && step < news.job().step())) {
    OCTET_ASSIGN_OR_RETURN(news, coordinator.AwaitNews(request.job_id(), news.job(), step,
                                                       [&] { return context.IsCancelled(); }));
    if (!news.steps().empty()) step = news.steps().rbegin()->step();
    if (!writer.Write(news)) return absl::CancelledError();
  }
  return absl::OkStatus();
}

absl::Status SendLog(Coordinator& coordinator, ServerContext& context,
                     v1::StreamLogsRequest request,
                     grpc::ServerWriter<v1::StreamLogsResponse>& writer) {
  if (request.start_line() < 0) return absl::InvalidArgumentError("start_line cannot be negative");
  while (true) {
    OCTET_ASSIGN_OR_RETURN(const v1::StreamLogsResponse log,
                           coordinator.AwaitLog(request, [&] { return context.IsCancelled(); }));
    if (log.lines().empty()) return absl::OkStatus();
    if (!writer.Write(log)) return absl::CancelledError();
    request.set_start_line(log.first_line() + log.lines_size());
  }
}

using WorkerStream = grpc::ServerReaderWriter<v1::ConnectResponse, v1::ConnectRequest>;

absl::Status ServeWorker(Coordinator& coordinator, ServerContext& context, WorkerStream& stream) {
  v1::ConnectRequest message;
  if (!stream.Read(&message) || !message.has_hello()) {
    return absl::InvalidArgumentError("a worker's first message must be a Hello");
  }
  const std::string node = message.hello().name();
  OCTET_ASSIGN_OR_RETURN(const std::shared_ptr<Mailbox> mailbox,
                         coordinator.Connect(message.hello()));
  std::atomic<bool> reading = true;
  const std::jthread writer([&] {
    while (const std::optional<v1::ConnectResponse> command = mailbox->Pop()) {
      if (!stream.Write(*command)) break;
    }
    // Only a cancel wakes the reader, but it would hide the status that the reader returns.
    if (reading) context.TryCancel();
  });
  absl::Status status;
  while (status.ok() && stream.Read(&message)) {
    status = coordinator.Receive(node, *mailbox, message);
  }
  reading = false;
  coordinator.Disconnect(node, *mailbox);
  mailbox->Close();
  return status;
}

class Jobs final : public Guarded<v1::JobService::Service, rpc::Caller::kClient> {
 public:
  using Guarded::Guarded;

  grpc::Status SubmitJob(ServerContext* context, const v1::SubmitJobRequest* request,
                         v1::SubmitJobResponse* response) override {
    return Answer(__func__, context, [&](Coordinator& coordinator) {
      return Reply(coordinator.Submit(*request), response);
    });
  }

  grpc::Status GetJob(ServerContext* context, const v1::GetJobRequest* request,
                      v1::GetJobResponse* response) override {
    return Answer(__func__, context, [&](Coordinator& coordinator) {
      return Reply(coordinator.Get(request->job_id()), response->mutable_job());
    });
  }

  grpc::Status ListJobs(ServerContext* context, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override {
    return Answer(__func__, context, [&](Coordinator& coordinator) {
      return coordinator.Read([&](const State& state, absl::Time now) {
        return Reply(PageOfJobs(state, *request, now), response);
      });
    });
  }

  grpc::Status WatchJob(ServerContext* context, const v1::WatchJobRequest* request,
                        grpc::ServerWriter<v1::WatchJobResponse>* writer) override {
    return Stream(context, [&](Coordinator& coordinator) {
      return SendNews(coordinator, *context, *request, *writer);
    });
  }

  grpc::Status StreamLogs(ServerContext* context, const v1::StreamLogsRequest* request,
                          grpc::ServerWriter<v1::StreamLogsResponse>* writer) override {
    return Stream(context, [&](Coordinator& coordinator) {
      return SendLog(coordinator, *context, *request, *writer);
    });
  }

  grpc::Status CancelJob(ServerContext* context, const v1::CancelJobRequest* request,
                         v1::CancelJobResponse* response) override {
    return Control(__func__, context, CancelRequested{request->job_id()}, response->mutable_job());
  }

  grpc::Status PauseJob(ServerContext* context, const v1::PauseJobRequest* request,
                        v1::PauseJobResponse* response) override {
    return Control(__func__, context, PauseRequested{request->job_id()}, response->mutable_job());
  }

  grpc::Status ResumeJob(ServerContext* context, const v1::ResumeJobRequest* request,
                         v1::ResumeJobResponse* response) override {
    return Control(__func__, context, ResumeRequested{request->job_id()}, response->mutable_job());
  }

  grpc::Status CheckpointJob(ServerContext* context, const v1::CheckpointJobRequest* request,
                             v1::CheckpointJobResponse* response) override {
    return Control(__func__, context, CheckpointRequested{request->job_id()},
                   response->mutable_job());
  }

  grpc::Status DeleteJob(ServerContext* context, const v1::DeleteJobRequest* request,
                         v1::DeleteJobResponse* response) override {
    return Answer(__func__, context, [&](Coordinator& coordinator) {
      return Reply(coordinator.Delete(request->job_id()), response->mutable_job());
    });
  }

 private:
  grpc::Status Control(const char* method, ServerContext* context, const Event& request,
                       v1::Job* job) {
    return Answer(method, context, [&](Coordinator& coordinator) {
      return Reply(coordinator.Control(request), job);
    });
  }
};

class Nodes final : public Guarded<v1::NodeService::Service, rpc::Caller::kClient> {
 public:
  using Guarded::Guarded;

  grpc::Status ListNodes(ServerContext* context, const v1::ListNodesRequest* request,
                         v1::ListNodesResponse* response) override {
    return Answer(__func__, context, [&](Coordinator& coordinator) {
      return coordinator.Read([&](const State& state, absl::Time /*now*/) {
        return Reply(PageOfNodes(state, *request), response);
      });
    });
  }

  grpc::Status DrainNode(ServerContext* context, const v1::DrainNodeRequest* request,
                         v1::DrainNodeResponse* response) override {
    return Answer(__func__, context, [&](Coordinator& coordinator) {
      const DrainRequested drain{.node = request->name(),
                                 .keep_jobs = request->keep_jobs(),
                                 .requeue = request->requeue()};
      return Reply(coordinator.Drain(drain), response->mutable_node());
    });
  }

  grpc::Status UndrainNode(ServerContext* context, const v1::UndrainNodeRequest* request,
                           v1::UndrainNodeResponse* response) override {
    return Answer(__func__, context, [&](Coordinator& coordinator) {
      return Reply(coordinator.Drain({.node = request->name(), .drained = false}),
                   response->mutable_node());
    });
  }
};

class Workers final : public Guarded<v1::WorkerService::Service, rpc::Caller::kWorker> {
 public:
  using Guarded::Guarded;

  grpc::Status Connect(ServerContext* context, WorkerStream* stream) override {
    return Stream(context, [&](Coordinator& coordinator) {
      return ServeWorker(coordinator, *context, *stream);
    });
  }
};

}  // namespace

std::vector<std::unique_ptr<grpc::Service>> MakeServices(Coordinator& coordinator,
                                                         const rpc::Listener& listener,
                                                         RpcLatency& latency) {
  std::vector<std::unique_ptr<grpc::Service>> services;
  services.push_back(std::make_unique<Jobs>(coordinator, listener, latency));
  services.push_back(std::make_unique<Nodes>(coordinator, listener, latency));
  services.push_back(std::make_unique<Workers>(coordinator, listener, latency));
  return services;
}

}  // namespace octet::server
