// Restarts after a failure.

#include "server/recovery.h"

#include "absl/strings/str_cat.h"
#include "tests/server/scenario.h"

namespace octet::server {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Recovery : public Scenario {
 protected:
  void Idle(const std::string& node, int rank, int seconds) {
    Do(WorkerStatusCame{node, Parse<v1::WorkerStatus>(
                                  absl::StrCat("ranks { id { job_id: 'job' attempt: 1 rank: ", rank,
                                               " } idle_seconds: ", seconds, " }"))});
  }
};

TEST_F(Recovery, RestartsWithGrowingPausesUntilTheRestartsAreSpent) {
  Connect("n");
  SubmitWith("job", "");
  SubmitWith("next", "");
  EXPECT_THAT(Orders(Say("job", {kDied})), ElementsAre("start job on n"));
  for (const int seconds : {1, 2, 4, 8}) {
    Say("job", {kDied});
    EXPECT_THAT(Job("job").reason(), AllOf(HasSubstr("backing off"), HasSubstr("crashed")));
    EXPECT_THAT(Orders(Pass(absl::Seconds(seconds - 0.5))), IsEmpty()) << "its slot is kept";
    EXPECT_THAT(Orders(Pass(absl::Seconds(0.5))), ElementsAre("start job on n"));
  }
  EXPECT_THAT(Orders(Say("job", {kDied})), ElementsAre("start next on n"));
  EXPECT_EQ(Job("job").state(), v1::JOB_STATE_FAILED);
  EXPECT_EQ(Job("job").restarts(), 5);
  EXPECT_THAT(Job("job").reason(), HasSubstr("max_restarts"));
  EXPECT_EQ(BackOff(1'000'000), absl::Minutes(1));
}

TEST_F(Recovery, OnlyACheckpointOfNewStepsGivesTheRestartsBack) {
  Connect("n");
  Submit("job", "resources { max_restarts: 1 }");
  Say("job", {Saved(10), kDied});
  Say("job", {Saved(20), kDied});
  EXPECT_EQ(Job("job").attempt(), 3);
  Say("job", {Saved(20), "event { checkpoint { step: 30 problem: 'disk full' } }"});
  EXPECT_THAT(Job("job").reason(), HasSubstr("disk full"));
  Say("job", {kDied});
  EXPECT_EQ(Job("job").state(), v1::JOB_STATE_FAILED);
}

TEST_F(Recovery, RetriesNeitherTheUsersErrorsNorAFolderThatWasTakenOver) {
  Connect("n");
  for (const std::string code : {"INVALID_INPUT", "DIVERGED", "SUPERSEDED"}) {
    SubmitWith(code, "");
    Say(code, {"event { result { failure { code: ERROR_CODE_" + code + " } } }"});
    EXPECT_EQ(Job(code).state(), v1::JOB_STATE_FAILED);
    EXPECT_FALSE(Job(code).retryable());
  }
}

TEST_F(Recovery, ARestartIsOneLineOfTheLog) {
  Connect("n");
  SubmitWith("job", "");
  const Effects effects =
      Say("job", {R"(event { result { failure { code: ERROR_CODE_SYSTEM message: 'a\nb' } } })"});
  EXPECT_THAT(effects.histories.at("job").lines, ElementsAre(::testing::EndsWith(": a b")));
}

TEST_F(Recovery, KillsTheRestOfAGangAndRestartsItWhole) {
  Connect("n", "cpu_slots: 2");
  SubmitWith("job", "ranks: 2");
  EXPECT_THAT(Orders(Say("job", {kDied}, 1)), ElementsAre("kill job on n"));
  const Effects effects = Say("job", {kDied});
  EXPECT_THAT(Orders(effects), ElementsAre("start job on n", "start job on n"));
  EXPECT_THAT(effects.histories.at("job").lines,
              ElementsAre(HasSubstr("rank 1 on node n crashed")));
}

TEST_F(Recovery, GoesOnWithoutARankThatCannotBeKilled) {
  Connect("a", "cpu_slots: 2");
  SubmitWith("job", "ranks: 2");
  Connect("b", "cpu_slots: 2");
  Say("job", {kDied}, 1);
  Pass(kKillPatience);
  EXPECT_EQ(Nodes("job"), "bb");
}

TEST_F(Recovery, AJobHangsOnlyWhenNoRankGetsWorkDone) {
  Connect("a");
  Connect("b");
  SubmitWith("job", "ranks: 2 hang_timeout_seconds: 60");
  Idle("a", 0, 1000);
  Idle("b", 1, 59);
  EXPECT_THAT(Orders(Pass(absl::Seconds(1))), IsEmpty());
  Idle("b", 1, 61);
  EXPECT_THAT(Orders(Pass(absl::Seconds(1))), ElementsAre("kill job on a", "kill job on b"));
  End("job", kDied);
  EXPECT_EQ(Job("job").last_failure().code(), v1::ERROR_CODE_HUNG);
  EXPECT_THAT(Orders(Pass(absl::Seconds(1))), IsEmpty()) << "that was said of the first attempt";
}

TEST_F(Recovery, AJobThatHasTrainedOnAGpuNeverMovesToTheCpu) {
  Connect("cpu");
  Connect("gpu", "gpus { compute_capability: 90 }");
  SubmitWith("job", "");
  Say("job", {"event { plan { spec { resources { device: 'cuda' } } } }"});
  Do(WorkerDisconnected{"gpu"});
  EXPECT_THAT(Orders(Pass(kGrace)), IsEmpty());
  EXPECT_THAT(Job("job").reason(), AllOf(HasSubstr("for a GPU"), HasSubstr("out of contact")));
}

// The job has failed three times on `a`, and `b` is free.
class FailingNode : public Recovery {
 protected:
  FailingNode() {
    Connect("a");
    Connect("b");
    SubmitWith("job", "");
    for (int attempt = 1; attempt <= 3; ++attempt) {
      EXPECT_EQ(Nodes("job"), "a");
      Say("job", {kDied});
      Pass(absl::Minutes(1));
    }
  }
};

TEST_F(FailingNode, IsDrainedWithAReason) {
  EXPECT_EQ(Nodes("job"), "b");
  Say("job", {Saved(10), kDied});
  EXPECT_THAT(DescribeNodes(state_)[0].drain_reason(), HasSubstr("crashed"));
}

TEST_F(FailingNode, IsClearedWhenTheFailuresFollowTheJob) {
  while (!IsFinal(Job("job"))) {
    Say("job", {kDied});
    Pass(absl::Minutes(1));
  }
  for (const v1::Node& node : DescribeNodes(state_)) EXPECT_FALSE(node.drained()) << node.name();
}

}  // namespace
}  // namespace octet::server
