#include "server/services.h"

#include <atomic>
#include <thread>

#include "common/task.h"
#include "octet/v1/job_service.grpc.pb.h"
#include "octet/v1/node_service.grpc.pb.h"
#include "octet/v1/worker_service.grpc.pb.h"
#include "server/guarded_service.h"
#include "server/session_service.h"
#include "server/views.h"

namespace octet::server {
namespace {

using grpc::ServerContext;

absl::Status CheckIsNoSession(const v1::SubmitJobRequest& request) {
  if (!request.spec().has_session() || !IsTraining(request.task())) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "the spec is a session's, which needs a client to drive it; open it with client.session in "
      "Python, or remove `session` and set data.train");
}

absl::Status SendNews(const Call& call, const v1::WatchJobRequest& request,
                      grpc::ServerWriter<v1::WatchJobResponse>& writer) {
  v1::WatchJobResponse news;
  int64_t step = request.after_step();
  while (!IsFinal(news.job()) || (!news.steps().empty() && step < news.job().step())) {
    OCTET_ASSIGN_OR_RETURN(news, call.coordinator.AwaitNews(request.job_id(), news.job(), step,
                                                            [&] { return call.IsOver(); }));
    if (!news.steps().empty()) step = news.steps().rbegin()->step();
    if (call.IsOver() || !writer.Write(news)) return absl::CancelledError();
  }
  return absl::OkStatus();
}

absl::Status SendLog(const Call& call, v1::StreamLogsRequest request,
                     grpc::ServerWriter<v1::StreamLogsResponse>& writer) {
  if (request.start_line() < 0) return absl::InvalidArgumentError("start_line cannot be negative");
  while (true) {
    OCTET_ASSIGN_OR_RETURN(const v1::StreamLogsResponse log,
                           call.coordinator.AwaitLog(request, [&] { return call.IsOver(); }));
    if (log.lines().empty()) return absl::OkStatus();
    if (call.IsOver() || !writer.Write(log)) return absl::CancelledError();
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

class Jobs final : public Guarded<v1::JobService::Service> {
 public:
  using Guarded::Guarded;

  grpc::Status SubmitJob(ServerContext* context, const v1::SubmitJobRequest* request,
                         v1::SubmitJobResponse* response) override {
    return Answer(__func__, context, Rule::kUser, [&](const Call& call) -> absl::Status {
      OCTET_RETURN_IF_ERROR(CheckIsNoSession(*request));
      return Reply(call.coordinator.Submit(*request, call.caller.name()), response);
    });
  }

  grpc::Status SubmitJobs(ServerContext* context, const v1::SubmitJobsRequest* request,
                          v1::SubmitJobsResponse* response) override {
    return Answer(__func__, context, Rule::kUser, [&](const Call& call) -> absl::Status {
      for (const v1::SubmitJobRequest& one : request->requests())
        OCTET_RETURN_IF_ERROR(CheckIsNoSession(one));
      return Reply(call.coordinator.Submit(*request, call.caller.name()), response);
    });
  }

  grpc::Status GetJob(ServerContext* context, const v1::GetJobRequest* request,
                      v1::GetJobResponse* response) override {
    return Answer(__func__, context, Rule::kViewer, [&](const Call& call) {
      return Reply(call.coordinator.Get(request->job_id()), response->mutable_job());
    });
  }

  grpc::Status ListJobs(ServerContext* context, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override {
    return Answer(__func__, context, Rule::kViewer, [&](const Call& call) {
      return call.coordinator.Read([&](const State& state, absl::Time now) {
        return Reply(PageOfJobs(state, *request, now), response);
      });
    });
  }

  grpc::Status WatchJob(ServerContext* context, const v1::WatchJobRequest* request,
                        grpc::ServerWriter<v1::WatchJobResponse>* writer) override {
    return Stream(context, Rule::kViewer,
                  [&](const Call& call) { return SendNews(call, *request, *writer); });
  }

  grpc::Status StreamLogs(ServerContext* context, const v1::StreamLogsRequest* request,
                          grpc::ServerWriter<v1::StreamLogsResponse>* writer) override {
    return Stream(context, Rule::kViewer,
                  [&](const Call& call) { return SendLog(call, *request, *writer); });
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
    return Change(__func__, context, request->job_id(), [&](const Call& call) {
      return Reply(call.coordinator.Delete(request->job_id()), response->mutable_job());
    });
  }

  grpc::Status ListUsers(ServerContext* context, const v1::ListUsersRequest* /*request*/,
                         v1::ListUsersResponse* response) override {
    return Answer(__func__, context, Rule::kViewer, [&](const Call& call) {
      response->set_caller(call.caller.name());
      call.coordinator.Read([&](const State& state, absl::Time now) {
        for (v1::User& user : DescribeUsers(state, now)) *response->add_users() = std::move(user);
        response->set_users_file_problem(state.users_file_problem);
      });
      return absl::OkStatus();
    });
  }

 private:
  template <typename Request>
  grpc::Status Control(const char* method, ServerContext* context, const Request& request,
                       v1::Job* job) {
    return Change(method, context, request.job_id,
                  [&](const Call& call) { return Reply(call.coordinator.Control(request), job); });
  }
};

class Nodes final : public Guarded<v1::NodeService::Service> {
 public:
  using Guarded::Guarded;

  grpc::Status ListNodes(ServerContext* context, const v1::ListNodesRequest* request,
                         v1::ListNodesResponse* response) override {
    return Answer(__func__, context, Rule::kViewer, [&](const Call& call) {
      return call.coordinator.Read([&](const State& state, absl::Time /*now*/) {
        return Reply(PageOfNodes(state, *request), response);
      });
    });
  }

  grpc::Status DrainNode(ServerContext* context, const v1::DrainNodeRequest* request,
                         v1::DrainNodeResponse* response) override {
    return Answer(__func__, context, Rule::kAdmin, [&](const Call& call) {
      const DrainRequested drain{.node = request->name(),
                                 .keep_jobs = request->keep_jobs(),
                                 .requeue = request->requeue()};
      return Reply(call.coordinator.Drain(drain), response->mutable_node());
    });
  }

  grpc::Status UndrainNode(ServerContext* context, const v1::UndrainNodeRequest* request,
                           v1::UndrainNodeResponse* response) override {
    return Answer(__func__, context, Rule::kAdmin, [&](const Call& call) {
      return Reply(call.coordinator.Drain({.node = request->name(), .drained = false}),
                   response->mutable_node());
    });
  }
};

class Workers final : public Guarded<v1::WorkerService::Service> {
 public:
  using Guarded::Guarded;

  grpc::Status Connect(ServerContext* context, WorkerStream* stream) override {
    return Stream(context, Rule::kWorker, [&](const Call& call) {
      return ServeWorker(call.coordinator, *context, *stream);
    });
  }
};

}  // namespace

std::vector<std::unique_ptr<grpc::Service>> MakeServices(Coordinator& coordinator,
                                                         const Access& access,
                                                         RpcLatency& latency) {
  std::vector<std::unique_ptr<grpc::Service>> services;
  services.push_back(std::make_unique<Jobs>(coordinator, access, latency));
  services.push_back(std::make_unique<Nodes>(coordinator, access, latency));
  services.push_back(MakeSessionService(coordinator, access, latency));
  services.push_back(std::make_unique<Workers>(coordinator, access, latency));
  return services;
}

}  // namespace octet::server
