// The real coordinator and worker, with a scripted rank.

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <future>
#include <numeric>

#include "tests/testing/cluster.h"

namespace octet::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<int64_t> Range(int first, int last) {
  std::vector<int64_t> numbers(last - first + 1);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

class Service : public ::testing::Test, public Cluster {
 protected:
  ChildProcess& StartBoth(const std::vector<std::string>& server_flags = {}) {
    StartServer(server_flags);
    return StartWorker("node");
  }

  v1::Job RunToEnd(const std::string& script) { return AwaitEnd(Submit(Scripted(script))); }

  // Of a job whose script starts with `describe`.
  int RankPid(const std::string& id) {
    EXPECT_TRUE(Eventually([&] { return Log(id).size() >= 2; }));
    return std::stoi(Log(id).at(1));
  }

  // Two ranks on `a` and one on `b`.
  std::string SubmitGang(const std::string& script) {
    StartServer();
    StartWorker("a", {"--cpu-slots", "2"});
    StartWorker("b", {"--advertise-address", "127.0.0.2"});
    v1::JobSpec spec = Scripted(script);
    spec.mutable_resources()->set_ranks(3);
    return Submit(spec);
  }

  std::string File(const std::string& name) { return scratch().path() / name; }
};

TEST_F(Service, RunsAJobAndStreamsItsStepsAndLogFromAnyPosition) {
  StartBoth();
  const std::string id = Submit(Scripted("log one\nplan 2500\nsteps 1 2500\nlog two\nlog three"));
  EXPECT_THAT(Log(id, 0, /*follow=*/true), ElementsAre("one", "two", "three"));
  EXPECT_THAT(Log(id, 2), ElementsAre("three"));
  const Watched watched = Watch(id);
  EXPECT_EQ(watched.steps, Range(1, 2500));
  EXPECT_EQ(watched.job.state(), v1::JOB_STATE_SUCCEEDED);
  EXPECT_EQ(watched.job.summary(), "the script has ended");
  EXPECT_EQ(Watch(id, 2498).steps, Range(2499, 2500));
  EXPECT_THAT(Watch(id, 2500).steps, ::testing::IsEmpty());
  EXPECT_REFUSED(Get("nobody"), "nobody");
}

TEST_F(Service, AQueuedJobStartsWhenAWorkerJoins) {
  StartServer();
  const v1::JobSpec spec = Scripted("log hello");
  ASSERT_OK_AND_ASSIGN(const v1::SubmitJobResponse first, TrySubmit(spec));
  ASSERT_OK_AND_ASSIGN(const v1::SubmitJobResponse second, TrySubmit(spec));
  EXPECT_TRUE(first.created());
  EXPECT_FALSE(second.created());
  EXPECT_EQ(second.job().id(), first.job().id());
  EXPECT_THAT(first.job().reason(), HasSubstr("octet-worker"));
  StartWorker("node");
  EXPECT_EQ(AwaitEnd(first.job().id()).state(), v1::JOB_STATE_SUCCEEDED);
}

TEST_F(Service, SaysHowARankFailedAndGoesOnWithTheNextJob) {
  StartBoth();
  const v1::Job refused = RunToEnd("fail line 3 is broken");
  EXPECT_EQ(refused.failure().code(), v1::ERROR_CODE_INVALID_INPUT);
  EXPECT_EQ(refused.reason(), "line 3 is broken");

  const v1::Job exited = RunToEnd("log last words\nexit 0");
  EXPECT_EQ(exited.failure().code(), v1::ERROR_CODE_RANK_DIED);
  EXPECT_THAT(exited.reason(), AllOf(HasSubstr("status 0"), HasSubstr("last words")));
  EXPECT_TRUE(exited.retryable());

  EXPECT_THAT(RunToEnd("raise 9").reason(), HasSubstr("signal 9"));
  EXPECT_THAT(RunToEnd("garbage\nhang").reason(), HasSubstr("cannot be read"));
  EXPECT_EQ(RunToEnd("").state(), v1::JOB_STATE_SUCCEEDED);
}

TEST_F(Service, LogsAndFailuresOfAnyBytesArriveAsText) {
  StartBoth();
  const v1::Job refused = RunToEnd("fail caf\xe9.jsonl \x1b");
  EXPECT_EQ(refused.failure().code(), v1::ERROR_CODE_INVALID_INPUT);
  EXPECT_EQ(refused.reason(), R"(caf\xe9.jsonl \x1b)");
  EXPECT_THAT(Log(RunToEnd("log \x1b[2J caf\xe9\r").id()), ElementsAre(R"(\x1b[2J caf\xe9)"));
}

TEST_F(Service, CancelEndsARankEvenIfItIgnoresSigterm) {
  StartBoth();
  for (const std::string habit : {"", "ignore-sigterm\n"}) {
    const std::string id = Submit(Scripted(habit + "describe\nhang"));
    const int rank = RankPid(id);
    Cancel(id);
    EXPECT_EQ(AwaitEnd(id).state(), v1::JOB_STATE_CANCELLED);
    EXPECT_FALSE(IsRunning(rank));
  }
}

TEST_F(Service, ARestartedServerAdoptsARunningJobWithTheReportsItMissed) {
  StartBoth();
  const std::string id = Submit(Scripted("plan 9\nsteps 1 3\nawait " + File("down") +
                                         "\nsteps 4 6\nlog missed\ntouch " + File("sent") +
                                         "\nawait " + File("up") + "\nsteps 7 9"));
  const std::string queued = Submit(Scripted(""));
  AwaitStep(id, 3);
  server().Signal(SIGKILL);
  server().Wait();
  scratch().Write("down", "");
  ASSERT_TRUE(Eventually([&] { return std::filesystem::exists(File("sent")); }));

  StartServer();
  EXPECT_EQ(AwaitStep(id, 6).state(), v1::JOB_STATE_RUNNING);
  scratch().Write("up", "");
  const Watched watched = Watch(id);
  EXPECT_EQ(watched.steps, Range(1, 9));
  EXPECT_EQ(watched.job.state(), v1::JOB_STATE_SUCCEEDED);
  EXPECT_EQ(watched.job.attempt(), 1);
  EXPECT_EQ(watched.job.totals().tokens(), 900);
  EXPECT_THAT(Log(id), ElementsAre("missed"));
  EXPECT_EQ(AwaitEnd(queued).state(), v1::JOB_STATE_SUCCEEDED);
}

TEST_F(Service, AStoppedServerExitsCleanlyAndLeavesItsJobsRunning) {
  StartBoth();
  const std::string id = Submit(Scripted("steps 1 1\nawait " + File("up")));
  AwaitStep(id, 1);
  server().Signal(SIGTERM);
  EXPECT_EQ(server().Wait().status, 0);
  StartServer();
  scratch().Write("up", "");
  EXPECT_EQ(AwaitEnd(id).state(), v1::JOB_STATE_SUCCEEDED);
}

TEST_F(Service, AKilledWorkerTakesItsRankAlongAndItsJobFails) {
  ChildProcess& worker = StartBoth({"--worker-grace", "1"});
  const std::string id = Submit(Scripted("ignore-sigterm\ndescribe\nhang"));
  const int rank = RankPid(id);
  worker.Signal(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return !IsRunning(rank); }));
  EXPECT_EQ(AwaitEnd(id).failure().code(), v1::ERROR_CODE_WORKER_LOST);
  EXPECT_FALSE(ListNodes().value().nodes(0).up());
}

TEST_F(Service, AStoppedWorkerRequeuesItsJobAndTakesNoOther) {
  ChildProcess& worker = StartBoth();
  const std::string id = Submit(Scripted("describe\nattempt 1 obey"));
  const std::string queued = Submit(Scripted(""));
  const int rank = RankPid(id);
  worker.Signal(SIGTERM);
  EXPECT_EQ(worker.Wait().status, 0);
  EXPECT_FALSE(IsRunning(rank));
  EXPECT_THAT(Get(id).value().reason(), HasSubstr("worker node was stopped"));
  EXPECT_EQ(Get(queued).value().state(), v1::JOB_STATE_QUEUED);
  StartWorker("other");
  EXPECT_EQ(AwaitEnd(id).state(), v1::JOB_STATE_SUCCEEDED);
}

TEST_F(Service, AStoppingWorkerWaitsForItsRankUntilItIsSignalledAgain) {
  ChildProcess& worker = StartBoth();
  const std::string id = Submit(Scripted("describe\nhang"));
  const int rank = RankPid(id);
  worker.Signal(SIGTERM);
  EXPECT_FALSE(worker.WaitFor(std::chrono::milliseconds(500)));
  EXPECT_TRUE(Eventually([&] {
    worker.Signal(SIGINT);
    return !IsRunning(worker.pid());
  }));
  EXPECT_EQ(worker.Wait().status, 0);
  EXPECT_FALSE(IsRunning(rank));
  EXPECT_EQ(Get(id).value().state(), v1::JOB_STATE_QUEUED);
}

TEST_F(Service, AWatcherGetsEachStepOnceAcrossARestart) {
  StartBoth();
  const Watched watched = Watch(Submit(
      Scripted("plan 9\nattempt 1 steps 1 5\nattempt 1 raise 9\nsteps 1 9", /*restarts=*/1)));
  EXPECT_EQ(watched.steps, Range(1, 9));
  EXPECT_EQ(watched.job.totals().steps(), 14);
  EXPECT_THAT(Log(watched.job.id()), ElementsAre(HasSubstr("restart 1 of 1")));
}

TEST_F(Service, AHungOrSilentRankIsKilledButABusyOneIsNot) {
  StartServer();
  StartWorker("node", {"--cpu-slots", "3"});
  const auto submit = [&](const std::string& script, int timeout) {
    v1::JobSpec spec = Scripted(script);
    spec.mutable_resources()->set_hang_timeout_seconds(timeout);
    return Submit(spec);
  };
  const std::string hung = submit("hang", 3);
  const std::string silent = submit("work 2\nraise " + std::to_string(SIGSTOP), 3);
  const std::string busy = submit("work 6", 3);
  EXPECT_THAT(AwaitEnd(hung).reason(), HasSubstr("no rank got any work done for 3 s"));
  EXPECT_EQ(AwaitEnd(silent).failure().code(), v1::ERROR_CODE_HUNG);
  EXPECT_EQ(AwaitEnd(busy).state(), v1::JOB_STATE_SUCCEEDED);
}

TEST_F(Service, AGangMeetsAlsoIfTheServerRestartsMeanwhile) {
  const std::string id = SubmitGang("rank 2 await " + File("up") + "\nmeet\nrank 1 touch " +
                                    File("met") + "\nawait " + File("met"));
  ASSERT_TRUE(Eventually([&] { return !Log(id).empty(); }));
  StartServer();
  scratch().Write("up", "");
  EXPECT_EQ(AwaitEnd(id).state(), v1::JOB_STATE_SUCCEEDED);
  EXPECT_THAT(Log(id),
              ::testing::UnorderedElementsAre("met a 127.0.0.1", "[rank 1] met b 127.0.0.2",
                                              "[rank 2] met a 127.0.0.1"));
}

TEST_F(Service, ADeadRankEndsItsGangAndIsNamed) {
  EXPECT_THAT(AwaitEnd(SubmitGang("meet\nrank 2 raise 9\nhang")).reason(),
              HasSubstr("rank 2 on node b was killed by signal 9"));
}

TEST_F(Service, AFrozenRankIsNamedAndKilledWhenTheOthersTimeOut) {
  EXPECT_THAT(
      AwaitEnd(SubmitGang("rank 1 raise " + std::to_string(SIGSTOP) + "\ntime-out no answer"))
          .reason(),
      AllOf(HasSubstr("rank 1 on node a has stopped answering"), HasSubstr("no answer")));
}

TEST_F(Service, AWorkerRefusesAnInterfaceThatItLacks) {
  const Outcome refused =
      RunProgram(worker_program(), {"--server", "127.0.0.1:0", "--interface", "none0"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.output, AllOf(HasSubstr("--interface none0"), HasSubstr("use one of")));
}

TEST_F(Service, AGpuCanBeOfferedSeveralTimes) {
  worker_environment["FAKE_PROBE"] = "gpus { ordinal: 0 } gpus { ordinal: 3 }";
  StartServer();
  StartWorker("node", {"--test-ranks-per-gpu", "2", "--gpus", "6,7"});
  v1::JobSpec spec = Scripted("describe");
  spec.mutable_resources()->set_ranks(2);
  EXPECT_THAT(Log(AwaitEnd(Submit(spec)).id()), ::testing::Contains(HasSubstr("gpu 3")).Times(2));
}

TEST_F(Service, OffersTheGpusThatTheProbeFinds) {
  worker_environment["FAKE_PROBE"] = "gpus { ordinal: 3 } components { name: 'driver' }";
  StartBoth();
  EXPECT_EQ(Log(RunToEnd("describe").id()).at(0), "attempt 1, gpu 3, no token");
}

TEST_F(Service, AGpuThatCannotTrainIsNotOfferedAndACudaJobSaysWhy) {
  worker_environment["FAKE_PROBE"] =
      "gpus {} components { name: 'cuDNN' problem: 'too old' advice: 'upgrade it' }";
  StartBoth();
  v1::JobSpec spec = Scripted("");
  spec.mutable_resources()->set_device("cuda");
  EXPECT_THAT(Get(Submit(spec)).value().reason(), HasSubstr("node: cuDNN: too old; upgrade it"));
  EXPECT_THAT(Log(RunToEnd("describe").id()).at(0), HasSubstr("gpu -1"));
}

TEST_F(Service, AFailingProbeLeavesAWorkerItsCpuSlots) {
  worker_environment["FAKE_PROBE"] = "nonsense";
  StartBoth();
  StartWorker("other", {"--no-gpus", "--cpu-slots", "3"});
  ASSERT_OK_AND_ASSIGN(const v1::ListNodesResponse list, ListNodes());
  EXPECT_THAT(list.nodes(0).gpu_problem(), HasSubstr("status 9"));
  EXPECT_EQ(list.nodes(0).free_cpu_slots(), 1);
  EXPECT_THAT(list.nodes(1).gpu_problem(), HasSubstr("--no-gpus"));
  EXPECT_EQ(list.nodes(1).free_cpu_slots(), 3);
}

TEST_F(Service, AJobOutsideTheAllowedFoldersNeverStarts) {
  StartServer();
  StartWorker("node", {"--allow-path", scratch().path()});
  const ScratchFolder elsewhere;
  v1::JobSpec spec = Scripted("touch " + File("started"));
  spec.set_output_dir(elsewhere.path());
  const v1::Job job = AwaitEnd(Submit(spec));
  EXPECT_EQ(job.failure().code(), v1::ERROR_CODE_INVALID_INPUT);
  EXPECT_THAT(job.reason(), HasSubstr("--allow-path"));
  EXPECT_FALSE(std::filesystem::exists(File("started")));
  EXPECT_EQ(RunToEnd("").state(), v1::JOB_STATE_SUCCEEDED);
}

TEST_F(Service, ASecondServerCannotShareAPortOrAStateFolder) {
  StartServer();
  const auto refusal = [&](const std::string& listen, const std::string& metrics,
                           const std::string& state) {
    const Outcome second =
        RunProgram(BuiltProgram("octet-server"),
                   {"--listen", listen, "--metrics-listen", metrics, "--state-dir", File(state)});
    EXPECT_EQ(second.status, 2);
    return second.output;
  };
  const std::string any = "127.0.0.1:0";
  EXPECT_THAT(refusal(client.server, any, "other"), HasSubstr("cannot listen on " + client.server));
  EXPECT_THAT(refusal(any, metrics_address(), "other"), HasSubstr("cannot serve metrics"));
  EXPECT_THAT(refusal(any, any, "state"), HasSubstr("another octet-server"));
}

TEST_F(Service, EachTokenOpensOnlyItsOwnSide) {
  unsetenv("OCTET_TOKEN");
  const std::string clients = scratch().Write("clients", "for-clients\n");
  const std::string workers = scratch().Write("workers", "for-workers\n");
  StartServer({"--token-file", clients, "--worker-token-file", workers});
  EXPECT_TRUE(absl::IsUnauthenticated(ListNodes().status()));
  client.token_file = scratch().Write("wrong", "for-nobody!");
  EXPECT_TRUE(absl::IsUnauthenticated(TrySubmit(Scripted("")).status()));
  client.token_file = workers;
  EXPECT_TRUE(absl::IsPermissionDenied(Get("any").status()));

  const Outcome refused = RunProgram(worker_program(), {"--server", client.server, "--no-gpus",
                                                        "--name", "n", "--token-file", clients});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.output, HasSubstr("use the workers'"));

  client.token_file = clients;
  worker_environment["OCTET_TOKEN"] = "for-workers";
  StartWorker("node");
  EXPECT_THAT(Log(RunToEnd("describe").id()).at(0), HasSubstr("no token"));
}

// The status of a call with an empty request.
grpc::StatusCode CallEmpty(const rpc::ConnectionOptions& options, const std::string& path) {
  const rpc::Connection connection = rpc::Connection::Open(options).value();
  const auto context = connection.NewContext();
  const grpc::Slice nothing;
  const grpc::ByteBuffer request(&nothing, 1);
  grpc::ByteBuffer response;
  grpc::GenericStub stub(connection.channel());
  std::promise<grpc::StatusCode> code;
  stub.UnaryCall(context.get(), path, {}, &request, &response,
                 [&](const grpc::Status& status) { code.set_value(status.error_code()); });
  return code.get_future().get();
}

TEST_F(Service, EveryCallOfTheClientApiNeedsTheClientsToken) {
  unsetenv("OCTET_TOKEN");
  const std::string workers = scratch().Write("workers", "for-workers");
  StartServer(
      {"--token-file", scratch().Write("clients", "for-clients"), "--worker-token-file", workers});
  for (const auto* service : {v1::GetJobRequest::descriptor()->file()->service(0),
                              v1::ListNodesRequest::descriptor()->file()->service(0)}) {
    for (int index = 0; index < service->method_count(); ++index) {
      const std::string path = "/" + service->full_name() + "/" + service->method(index)->name();
      EXPECT_EQ(CallEmpty({.server = client.server}, path), grpc::UNAUTHENTICATED) << path;
      EXPECT_EQ(CallEmpty({.server = client.server, .token_file = workers}, path),
                grpc::PERMISSION_DENIED)
          << path;
    }
  }
}

TEST_F(Service, RunsAJobOverTlsAndRefusesPlainText) {
  const auto openssl = FindTool("openssl");
  if (!openssl) GTEST_SKIP() << "openssl is not on PATH";
  const Outcome made =
      RunProgram(*openssl, {"req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj",
                            "/CN=octet", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout",
                            File("key.pem"), "-out", File("cert.pem")});
  ASSERT_EQ(made.status, 0) << made.output;
  StartServer({"--tls-cert", File("cert.pem"), "--tls-key", File("key.pem")});
  EXPECT_TRUE(absl::IsUnavailable(ListNodes().status()));
  client.tls_ca = File("cert.pem");
  StartWorker("node", {"--tls-ca", client.tls_ca});
  EXPECT_EQ(RunToEnd("").state(), v1::JOB_STATE_SUCCEEDED);
}

}  // namespace
}  // namespace octet::testing
