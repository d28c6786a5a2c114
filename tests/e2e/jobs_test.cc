// A job from its submit to its end, on daemons that stay up.

#include "tests/e2e/service.h"

namespace octet::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Jobs = Service;

TEST_F(Jobs, RunsAJobAndStreamsItsStepsAndLogFromAnyPosition) {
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

TEST_F(Jobs, AQueuedJobStartsWhenAWorkerJoins) {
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

TEST_F(Jobs, SaysHowARankFailedAndGoesOnWithTheNextJob) {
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

TEST_F(Jobs, LogsAndFailuresOfAnyBytesArriveAsText) {
  StartBoth();
  const v1::Job refused = RunToEnd("fail caf\xe9.jsonl \x1b");
  EXPECT_EQ(refused.failure().code(), v1::ERROR_CODE_INVALID_INPUT);
  EXPECT_EQ(refused.reason(), R"(caf\xe9.jsonl \x1b)");
  EXPECT_THAT(Log(RunToEnd("log \x1b[2J caf\xe9\r").id()), ElementsAre(R"(\x1b[2J caf\xe9)"));
}

TEST_F(Jobs, CancelEndsARankEvenIfItIgnoresSigterm) {
  StartBoth();
  for (const std::string habit : {"", "ignore-sigterm\n"}) {
    const std::string id = Submit(Scripted(habit + "describe\nhang"));
    const int rank = RankPid(id);
    Cancel(id);
    EXPECT_EQ(AwaitEnd(id).state(), v1::JOB_STATE_CANCELLED);
    EXPECT_FALSE(IsRunning(rank));
  }
}

TEST_F(Jobs, AWatcherGetsEachStepOnceAcrossARestart) {
  StartBoth();
  const Watched watched = Watch(Submit(
      Scripted("plan 9\nattempt 1 steps 1 5\nattempt 1 raise 9\nsteps 1 9", /*restarts=*/1)));
  EXPECT_EQ(watched.steps, Range(1, 9));
  EXPECT_EQ(watched.job.totals().steps(), 14);
  EXPECT_THAT(Log(watched.job.id()), ElementsAre(HasSubstr("restart 1 of 1")));
}

TEST_F(Jobs, AHungOrSilentRankIsKilledButABusyOneIsNot) {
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

class Gangs : public Service {
 protected:
  // Two ranks on `a` and one on `b`.
  std::string SubmitGang(const std::string& script) {
    StartServer();
    StartWorker("a", {"--cpu-slots", "2"});
    StartWorker("b", {"--advertise-address", "127.0.0.2"});
    v1::JobSpec spec = Scripted(script);
    spec.mutable_resources()->set_ranks(3);
    return Submit(spec);
  }
};

TEST_F(Gangs, AGangMeetsAlsoIfTheServerRestartsMeanwhile) {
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

TEST_F(Gangs, ADeadRankEndsItsGangAndIsNamed) {
  EXPECT_THAT(AwaitEnd(SubmitGang("meet\nrank 2 raise 9\nhang")).reason(),
              HasSubstr("rank 2 on node b was killed by signal 9"));
}

TEST_F(Gangs, AFrozenRankIsNamedAndKilledWhenTheOthersTimeOut) {
  EXPECT_THAT(
      AwaitEnd(SubmitGang("rank 1 raise " + std::to_string(SIGSTOP) + "\ntime-out no answer"))
          .reason(),
      AllOf(HasSubstr("rank 1 on node a has stopped answering"), HasSubstr("no answer")));
}

}  // namespace
}  // namespace octet::testing
