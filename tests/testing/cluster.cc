#include "tests/testing/cluster.h"

#include <grpcpp/channel.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_split.h"
#include "common/rpc/status.h"
#include "octet/v1/job_service.grpc.pb.h"
#include "octet/v1/node_service.grpc.pb.h"

namespace octet::testing {
namespace {

namespace fs = std::filesystem;

// One call on a connection of its own, which no earlier server has left in back-off.
template <typename Service>
struct Call {
  explicit Call(const rpc::ConnectionOptions& options)
      : connection(rpc::Connection::Open(options).value()),
        stub(Service::NewStub(connection.channel())),
        context(connection.NewContext()) {
    context->set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(3));
  }

  rpc::Connection connection;
  std::unique_ptr<typename Service::Stub> stub;
  std::unique_ptr<grpc::ClientContext> context;
};

template <typename Service, typename Request, typename Response>
absl::StatusOr<Response> Ask(const rpc::ConnectionOptions& options,
                             grpc::Status (Service::Stub::*method)(grpc::ClientContext*,
                                                                   const Request&, Response*),
                             const Request& request) {
  const Call<Service> call(options);
  Response response;
  OCTET_RETURN_IF_ERROR(
      rpc::FromGrpc((*call.stub.*method)(call.context.get(), request, &response)));
  return response;
}

}  // namespace

Cluster::Cluster(Rank rank) : worker_program_(BuiltProgram("octet-worker")) {
  worker_environment = {{"OCTET_TOKEN", std::nullopt},
                        {"OCTET_CACHE", scratch_.path() / "cache"},
                        {"HF_HOME", scratch_.path() / "hub"}};
  if (rank == Rank::kReal) return;
  // A worker takes the rank that lies beside its own file.
  const fs::path folder = scratch_.path() / "bin";
  fs::create_directory(folder);
  fs::copy_file(worker_program_, folder / "octet-worker");
  fs::create_symlink(OCTET_FAKE_RANK, folder / "octet-rank");
  worker_program_ = folder / "octet-worker";
}

void Cluster::StartServer(const std::vector<std::string>& flags) {
  server_.reset();
  Pipe ready = Pipe::Create().value();
  ChildProcess::Options options{
      .program = BuiltProgram("octet-server"),
      .arguments = {"--listen", client.server, "--metrics-listen", "127.0.0.1:0", "--state-dir",
                    scratch_.path() / "state"},
      .descriptors = {{STDOUT_FILENO, ready.write.get()}}};
  options.arguments.insert(options.arguments.end(), flags.begin(), flags.end());
  server_ = ChildProcess::Spawn(options).value();
  ready.write = Descriptor();
  const std::vector<std::string> parts =
      absl::StrSplit(LineReader(ready.read.get()).Next().value_or(""), '"');
  using ::testing::_;
  ASSERT_THAT(parts,
              ::testing::ElementsAre("{", "listen", ": ", _, ", ", "metrics_listen", ": ", _, "}"));
  client.server = parts[3];
  metrics_address_ = parts[7];
}

ChildProcess& Cluster::StartWorker(const std::string& name, const std::vector<std::string>& flags) {
  ChildProcess::Options options{.program = worker_program_,
                                .arguments = {"--server", client.server, "--name", name},
                                .environment = worker_environment};
  options.arguments.insert(options.arguments.end(), flags.begin(), flags.end());
  workers_.push_back(ChildProcess::Spawn(options).value());
  EXPECT_TRUE(Eventually([&] {
    return std::ranges::any_of(ListNodes().value().nodes(), [&](const v1::Node& node) {
      return node.name() == name && node.up();
    });
  }));
  return *workers_.back();
}

v1::JobSpec Cluster::Scripted(const std::string& script, int restarts) {
  const std::string name = "job" + std::to_string(++scripts_);
  v1::JobSpec spec;
  spec.set_output_dir(scratch_.path() / name);
  spec.mutable_model()->set_path(scratch_.path() / "model");
  spec.mutable_data()->add_train(scratch_.Write(name + ".txt", script));
  spec.mutable_resources()->set_max_restarts(restarts);
  return spec;
}

absl::StatusOr<v1::SubmitJobResponse> Cluster::TrySubmit(const v1::JobSpec& spec) {
  v1::SubmitJobRequest request;
  *request.mutable_spec() = spec;
  return Ask<v1::JobService>(client, &v1::JobService::Stub::SubmitJob, request);
}

std::string Cluster::Submit(const v1::JobSpec& spec) { return TrySubmit(spec).value().job().id(); }

absl::StatusOr<v1::Job> Cluster::Get(const std::string& id) {
  v1::GetJobRequest request;
  request.set_job_id(id);
  OCTET_ASSIGN_OR_RETURN(const v1::GetJobResponse response,
                         Ask<v1::JobService>(client, &v1::JobService::Stub::GetJob, request));
  return response.job();
}

void Cluster::Cancel(const std::string& id) {
  v1::CancelJobRequest request;
  request.set_job_id(id);
  ASSERT_OK(Ask<v1::JobService>(client, &v1::JobService::Stub::CancelJob, request));
}

absl::StatusOr<v1::ListNodesResponse> Cluster::ListNodes() {
  return Ask<v1::NodeService>(client, &v1::NodeService::Stub::ListNodes, v1::ListNodesRequest());
}

Cluster::Watched Cluster::Watch(const std::string& id, int64_t after_step,
                                const std::function<bool(const v1::Job&)>& enough) {
  v1::WatchJobRequest request;
  request.set_job_id(id);
  request.set_after_step(after_step);
  const Call<v1::JobService> call(client);
  const auto stream = call.stub->WatchJob(call.context.get(), request);
  Watched watched;
  for (v1::WatchJobResponse news; stream->Read(&news);) {
    watched.job = news.job();
    for (const v1::StepReport& step : news.steps()) watched.steps.push_back(step.step());
    if (enough && enough(watched.job)) {
      call.context->TryCancel();
      return watched;
    }
  }
  EXPECT_EQ(rpc::FromGrpc(stream->Finish()), absl::OkStatus());
  return watched;
}

v1::Job Cluster::AwaitStep(const std::string& id, int64_t step) {
  v1::Job job = Watch(id, 0, [&](const v1::Job& seen) { return seen.step() >= step; }).job;
  EXPECT_GE(job.step(), step) << job.reason();
  return job;
}

std::vector<std::string> Cluster::Log(const std::string& id, int64_t start_line, bool follow) {
  v1::StreamLogsRequest request;
  request.set_job_id(id);
  request.set_start_line(start_line);
  request.set_follow(follow);
  const Call<v1::JobService> call(client);
  const auto stream = call.stub->StreamLogs(call.context.get(), request);
  std::vector<std::string> lines;
  for (v1::StreamLogsResponse log; stream->Read(&log);) {
    lines.insert(lines.end(), log.lines().begin(), log.lines().end());
  }
  EXPECT_EQ(rpc::FromGrpc(stream->Finish()), absl::OkStatus());
  return lines;
}

}  // namespace octet::testing
