// The daemons as they start, stop and die.

#include "tests/e2e/service.h"

namespace octet::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Daemons = Service;

TEST_F(Daemons, ASecondServerCannotShareAPortOrAStateFolder) {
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

TEST_F(Daemons, AWorkerRefusesAnInterfaceThatItLacks) {
  const Outcome refused =
      RunProgram(worker_program(), {"--server", "127.0.0.1:0", "--interface", "none0"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.output, AllOf(HasSubstr("--interface none0"), HasSubstr("use one of")));
}

TEST_F(Daemons, ARestartedServerAdoptsARunningJobWithTheReportsItMissed) {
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

TEST_F(Daemons, AStoppedServerExitsCleanlyAndLeavesItsJobsRunning) {
  StartBoth();
  const std::string id = Submit(Scripted("steps 1 1\nawait " + File("up")));
  AwaitStep(id, 1);
  server().Signal(SIGTERM);
  EXPECT_EQ(server().Wait().status, 0);
  StartServer();
  scratch().Write("up", "");
  EXPECT_EQ(AwaitEnd(id).state(), v1::JOB_STATE_SUCCEEDED);
}

TEST_F(Daemons, AKilledWorkerTakesItsRankAlongAndItsJobFails) {
  ChildProcess& worker = StartBoth({"--worker-grace", "1"});
  const std::string id = Submit(Scripted("ignore-sigterm\ndescribe\nhang"));
  const int rank = RankPid(id);
  worker.Signal(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return !IsRunning(rank); }));
  EXPECT_EQ(AwaitEnd(id).failure().code(), v1::ERROR_CODE_WORKER_LOST);
  EXPECT_FALSE(ListNodes().value().nodes(0).up());
}

TEST_F(Daemons, AStoppedWorkerRequeuesItsJobAndTakesNoOther) {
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

TEST_F(Daemons, AStoppingWorkerWaitsForItsRankUntilItIsSignalledAgain) {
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

}  // namespace
}  // namespace octet::testing
