// The built `octet` against a scripted coordinator, which can break a stream at a chosen place.

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <csignal>
#include <mutex>
#include <thread>

#include "absl/strings/str_split.h"
#include "common/version.h"
#include "octet/v1/job_service.grpc.pb.h"
#include "tests/client/invocation.h"

namespace octet::client {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

const grpc::Status kBroken(grpc::StatusCode::UNAVAILABLE, "the connection broke");

// Its jobs are fixed, but "abc-live" goes on to succeed in three steps when watched. Every stream
// breaks after one message, and the first submit loses its answer.
class ScriptedJobs : public v1::JobService::Service {
 public:
  ScriptedJobs() {
    Add("abc-live", v1::JOB_STATE_RUNNING).mutable_spec()->set_name("red\x1b[31m");
    Add("abd-stuck", v1::JOB_STATE_QUEUED).set_reason("no worker");
    Add("gone", v1::JOB_STATE_CANCELLED);
    v1::Failure& refusal = *Add("refused", v1::JOB_STATE_FAILED).mutable_failure();
    refusal.set_code(v1::ERROR_CODE_INVALID_INPUT);
    refusal.set_message("a.jsonl:3: broken line");
    v1::Job& died = Add("died", v1::JOB_STATE_FAILED);
    died.mutable_failure()->set_code(v1::ERROR_CODE_RANK_DIED);
    died.set_retryable(true);
  }

  std::vector<v1::SubmitJobRequest> submits() {
    const std::lock_guard lock(mutex_);
    return submits_;
  }

  grpc::Status SubmitJob(grpc::ServerContext* /*context*/, const v1::SubmitJobRequest* request,
                         v1::SubmitJobResponse* response) override {
    const std::lock_guard lock(mutex_);
    submits_.push_back(*request);
    *response->mutable_job() = jobs_[0];
    response->set_created(true);
    return submits_.size() == 1 ? kBroken : grpc::Status::OK;
  }

  grpc::Status GetJob(grpc::ServerContext* /*context*/, const v1::GetJobRequest* request,
                      v1::GetJobResponse* response) override {
    for (const v1::Job& job : jobs_) {
      if (job.id() == request->job_id()) *response->mutable_job() = job;
    }
    if (response->has_job()) return grpc::Status::OK;
    return {grpc::StatusCode::NOT_FOUND, "no job " + request->job_id()};
  }

  grpc::Status ListJobs(grpc::ServerContext* /*context*/, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override {
    const size_t index = request->page_token().size();
    *response->add_jobs() = jobs_[index];
    if (index + 1 < jobs_.size()) response->set_next_page_token(std::string(index + 1, '+'));
    return grpc::Status::OK;
  }

  grpc::Status WatchJob(grpc::ServerContext* context, const v1::WatchJobRequest* request,
                        grpc::ServerWriter<v1::WatchJobResponse>* stream) override {
    while (request->job_id() != jobs_[0].id()) {
      if (context->IsCancelled()) return grpc::Status::CANCELLED;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    v1::WatchJobResponse update;
    v1::Job& job = *update.mutable_job() = jobs_[0];
    job.set_step(request->after_step() + 1);
    update.add_steps()->set_step(job.step());
    if (job.step() == 3) {
      job.set_state(v1::JOB_STATE_SUCCEEDED);
      job.set_summary("the model is in /out/model");
    }
    stream->Write(update);
    return kBroken;
  }

  grpc::Status StreamLogs(grpc::ServerContext* /*context*/, const v1::StreamLogsRequest* request,
                          grpc::ServerWriter<v1::StreamLogsResponse>* stream) override {
    if (request->start_line() == 3) return grpc::Status::OK;
    v1::StreamLogsResponse batch;
    batch.set_first_line(request->start_line());
    batch.add_lines("line " + std::to_string(request->start_line()));
    stream->Write(batch);
    return kBroken;
  }

  grpc::Status CancelJob(grpc::ServerContext* /*context*/, const v1::CancelJobRequest* request,
                         v1::CancelJobResponse* response) override {
    response->mutable_job()->set_id(request->job_id());
    response->mutable_job()->set_state(v1::JOB_STATE_CANCELLED);
    return grpc::Status::OK;
  }

 private:
  v1::Job& Add(const std::string& id, v1::JobState state) {
    v1::Job& job = jobs_.emplace_back();
    job.set_id(id);
    job.set_state(state);
    return job;
  }

  std::vector<v1::Job> jobs_;
  std::mutex mutex_;
  std::vector<v1::SubmitJobRequest> submits_;
};

std::vector<std::string> Lines(const std::string& text) {
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

class Commands : public ::testing::Test {
 protected:
  Commands() {
    int port = 0;
    server_ = grpc::ServerBuilder()
                  .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                  .RegisterService(&jobs_)
                  .BuildAndStart();
    address_ = "127.0.0.1:" + std::to_string(port);
  }

  Outcome Octet(std::vector<std::string> arguments) const {
    return Invocation(std::move(arguments), {{"OCTET_SERVER", address_}}).Finish();
  }

  ScriptedJobs jobs_;
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
  testing::ScratchFolder scratch_;
};

TEST_F(Commands, PrintTheVersionAndHelp) {
  EXPECT_EQ(Octet({"--version"}).out, std::string("octet ") + Version() + "\n");
  const Outcome help = Octet({"wait", "--help"});
  EXPECT_EQ(help.status, 0);
  EXPECT_THAT(help.out, HasSubstr("--timeout"));
}

TEST_F(Commands, BadUsageGetsOneMessageAndStatus2) {
  const std::vector<std::vector<std::string>> misuses = {
      {"fly"},
      {"status"},
      {"status", ""},
      {"list", "--colour"},
      {"drain", "node", "--keep-jobs", "--requeue"},
      {"list", "--server", "no-port"},
      {"wait", "gone", "--timeout", "soon"},
      {"wait", "gone", "--timeout", "-1"},
      {"submit", scratch_.path() / "absent.yaml"},
      {"--server", address_, "run", "job.yaml"}};
  for (const std::vector<std::string>& arguments : misuses) {
    const Outcome outcome = Octet(arguments);
    EXPECT_EQ(outcome.status, 2) << outcome.err;
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(Lines(outcome.err), ElementsAre(::testing::StartsWith("octet: ")));
  }
}

TEST_F(Commands, SubmitPrintsOnlyTheIdAndRetriesUnderOneRequestId) {
  const std::string spec =
      scratch_.Write("job.yaml", "{output_dir: /o, model: {path: /m}, data: {train: /a}}");
  const Outcome outcome =
      Octet({"submit", "--set", "data.train=[/b,/c]", spec, "--set", "training.steps=2e3"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "abc-live\n");
  const std::vector<v1::SubmitJobRequest> submits = jobs_.submits();
  ASSERT_EQ(submits.size(), 2);
  EXPECT_NE(submits[0].request_id(), "");
  EXPECT_EQ(submits[0].request_id(), submits[1].request_id());
  EXPECT_THAT(submits[1].spec().data().train(), ElementsAre("/b", "/c"));
  EXPECT_EQ(submits[1].spec().training().steps(), 2000);
}

TEST_F(Commands, ListShowsEveryPageAsPlainText) {
  const Outcome outcome = Octet({"list"});
  EXPECT_EQ(Lines(outcome.out).size(), 6);
  EXPECT_THAT(outcome.out, HasSubstr(R"(red\x1b[31m)"));
  EXPECT_THAT(outcome.out, Not(HasSubstr("\x1b")));
}

TEST_F(Commands, StatusAsJsonHasTheStateAndTheErrorCode) {
  const Outcome outcome = Octet({"status", "died", "--json"});
  EXPECT_EQ(outcome.status, 0);
  for (const char* entry :
       {R"("state": "FAILED")", R"("step": 0)", R"("attempt": 0)", R"("reason": "")",
        R"("error_code": "RANK_DIED")", R"("retryable": true)"}) {
    EXPECT_THAT(outcome.out, HasSubstr(entry));
  }
}

TEST_F(Commands, TheStartOfAnIdNamesAJobIfNoOtherSharesIt) {
  EXPECT_THAT(Octet({"status", "abd"}).out, HasSubstr("no worker"));
  EXPECT_EQ(Octet({"cancel", "abd"}).out, "abd-stuck is CANCELLED\n");
  const Outcome ambiguous = Octet({"cancel", "ab"});
  EXPECT_EQ(ambiguous.status, 2);
  EXPECT_THAT(ambiguous.err, HasSubstr("abc-live and abd-stuck"));
  EXPECT_EQ(Octet({"status", "zzz"}).status, 2);
}

TEST_F(Commands, WaitExitsWithTheJobsOutcome) {
  const Outcome done = Octet({"wait", "abc-live"});
  EXPECT_EQ(done.status, 0);
  EXPECT_EQ(done.out, "the model is in /out/model\n");
  EXPECT_EQ(Octet({"wait", "died"}).status, 1);
  EXPECT_EQ(Octet({"wait", "gone", "--timeout", "0"}).status, 1);
  const Outcome refused = Octet({"wait", "refused"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_EQ(refused.err, "octet: a.jsonl:3: broken line\n");
  const Outcome late = Octet({"wait", "abd-stuck", "--timeout", "0.2s"});
  EXPECT_EQ(late.status, 3);
  EXPECT_THAT(late.err, HasSubstr("timed out"));
}

TEST_F(Commands, WatchGivesEachStepOnceAcrossBrokenStreams) {
  const Outcome outcome = Octet({"watch", "abc-live", "--json"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(Lines(outcome.out),
              ElementsAre(HasSubstr(R"("steps":[{"step":1,)"), HasSubstr(R"("steps":[{"step":2,)"),
                          HasSubstr(R"("steps":[{"step":3,)")));
}

TEST_F(Commands, LogsGiveEachLineOnceAcrossBrokenStreams) {
  const Outcome outcome = Octet({"logs", "--follow", "abc-live"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, "line 0\nline 1\nline 2\n");
  EXPECT_THAT(outcome.err, HasSubstr("reconnecting"));
}

TEST_F(Commands, AnInterruptedWatchLeavesTheOutcomeUnknown) {
  Invocation watch({"--server", address_, "watch", "abd-stuck"});
  ASSERT_EQ(watch.AwaitError("queued"), "queued: no worker");
  watch.process().Signal(SIGINT);
  const Outcome outcome = watch.Finish();
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.err, HasSubstr("interrupted"));
}

TEST_F(Commands, AServerThatIsGoneLeavesTheOutcomeUnknown) {
  server_->Shutdown();
  const Outcome outcome = Octet({"list"});
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.err, HasSubstr("cannot reach the server at " + address_));
}

}  // namespace
}  // namespace octet::client
