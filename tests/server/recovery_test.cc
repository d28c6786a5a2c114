// Restarts, pauses, preemption and resizing, in the core.

#include "server/recovery.h"

#include "absl/strings/str_cat.h"
#include "tests/server/scenario.h"

namespace octet::server {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr char kTrains[] = "event { plan { total_steps: 100 } }";
constexpr char kStopped[] = "event { result { stopped: true } }";
constexpr char kDied[] =
    "event { result { failure { code: ERROR_CODE_RANK_DIED message: 'the rank crashed' } } }";

std::string Saved(int step) { return absl::StrCat("event { checkpoint { step: ", step, " } }"); }

class Recovery : public Scenario {
 protected:
  Effects SubmitWith(const std::string& id, const std::string& resources) {
    return Submit(id, "resources { max_restarts: 5 " + resources + " }");
  }

  // From that rank of the job's present attempt.
  Effects Say(const std::string& id, const std::vector<std::string>& reports, int rank = 0) {
    const v1::Job job = Job(id);
    const int64_t sequence = state_.jobs.Find(id)->ranks(rank).sequence();
    return Report(job.placements(rank).node(), id, sequence + 1, reports, job.attempt(), rank);
  }

  // Every rank that still runs ends so.
  void End(const std::string& id, const std::string& result) {
    const v1::JobRecord record = *state_.jobs.Find(id);
    for (int rank = 0; rank < record.ranks_size(); ++rank) {
      if (!record.ranks(rank).ended()) Say(id, {result}, rank);
    }
  }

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

TEST_F(Recovery, AStoppedOrDrainedWorkerCostsNoRestart) {
  for (const char* name : {"a", "b", "c"}) Connect(name);
  Submit("job", "resources { max_restarts: 0 }");
  EXPECT_THAT(Orders(Do(WorkerLeaving{"a"})), ElementsAre("save and stop job on a"));
  End("job", kDied);
  EXPECT_THAT(Orders(Do(DrainRequested{.node = "b", .keep_jobs = true})), IsEmpty());
  EXPECT_THAT(Orders(Do(DrainRequested{"b"})), ElementsAre("save and stop job on b"));
  End("job", kStopped);
  EXPECT_EQ(Nodes("job"), "c");
  End("job", kStopped);
  EXPECT_EQ(Job("job").attempt(), 4) << "a rank that someone signalled";
  EXPECT_EQ(Job("job").restarts(), 0);
}

TEST_F(Recovery, ADrainedJobWithNowhereToGoTrainsOnUntilItCouldMove) {
  Connect("a", "cpu_slots: 2");
  Connect("b");
  SubmitWith("job", "ranks: 2");
  EXPECT_THAT(Orders(Do(DrainRequested{"a"})), IsEmpty());
  EXPECT_THAT(Orders(Pass(absl::Hours(1))), IsEmpty());
  EXPECT_THAT(Job("job").reason(), HasSubstr("worker a is drained"));
  EXPECT_THAT(DescribeNodes(state_)[0].requeued_job_ids(), IsEmpty());
  Connect("c");
  EXPECT_THAT(Orders(Pass(absl::Seconds(1))),
              ElementsAre("save and stop job on a", "save and stop job on a"));
  EXPECT_THAT(DescribeNodes(state_)[0].requeued_job_ids(), ElementsAre("job"));
  End("job", kStopped);
  EXPECT_EQ(Nodes("job"), "bc");
  EXPECT_EQ(Job("job").reason(), "");
}

TEST_F(Recovery, AnUndrainOrKeepJobsCallsAMoveOff) {
  Connect("a");
  Connect("b");
  Submit("freed");
  Submit("kept");
  Do(WorkerDisconnected{"b"});
  Do(DrainRequested{"a"});
  Do(DrainRequested{"b"});
  Do(DrainRequested{.node = "b", .keep_jobs = true});
  EXPECT_THAT(Orders(Do(DrainRequested{.node = "a", .drained = false})), IsEmpty());
  Connect("c");
  EXPECT_THAT(Orders(Pass(absl::Seconds(1))), IsEmpty());
  EXPECT_EQ(Job("freed").reason(), "");
}

TEST_F(Recovery, ADrainWithRequeueMovesAJobThatHasNowhereToGo) {
  Connect("n");
  Submit("job");
  EXPECT_REFUSED(Try(DrainRequested{.node = "n", .keep_jobs = true, .requeue = true}), "not both");
  EXPECT_FALSE(DescribeNodes(state_)[0].drained());
  EXPECT_THAT(Orders(Do(DrainRequested{.node = "n", .requeue = true})),
              ElementsAre("save and stop job on n"));
  End("job", kStopped);
  EXPECT_THAT(Job("job").reason(), HasSubstr("worker n is drained"));
}

TEST_F(Recovery, ARestartIsOneLineOfTheLog) {
  Connect("n");
  SubmitWith("job", "");
  const Effects effects =
      Say("job", {R"(event { result { failure { code: ERROR_CODE_SYSTEM message: 'a\nb' } } })"});
  EXPECT_THAT(effects.histories.at("job").lines, ElementsAre(::testing::EndsWith(": a b")));
}

TEST_F(Recovery, APausedJobKeepsItsFolderAndItsPlaceButNoSlot) {
  Connect("n");
  for (const char* id : {"job", "second", "third"}) Submit(id);
  EXPECT_THAT(Orders(Do(PauseRequested{"job"})), ElementsAre("save and stop job on n"));
  EXPECT_THAT(Orders(Say("job", {kStopped})), ElementsAre("start second on n"));
  EXPECT_EQ(Job("job").state(), v1::JOB_STATE_PAUSED);
  EXPECT_REFUSED(Try(Submitted{Spec("job", "name: 'x'"), "", "x"}), "in use by job job");
  EXPECT_REFUSED(Try(CheckpointRequested{"job"}), "PAUSED");
  Do(ResumeRequested{"job"});
  EXPECT_THAT(Orders(Say("second", {kSuccess})), ElementsAre("start job on n"));
  EXPECT_REFUSED(Try(ResumeRequested{"second"}), "SUCCEEDED");
  Do(PauseRequested{"third"});
  Do(CancelRequested{"third"});
  EXPECT_EQ(Job("third").state(), v1::JOB_STATE_CANCELLED);
}

TEST_F(Recovery, AResumeOvertakesAPauseAndAMissedOrderIsRepeated) {
  Connect("n");
  Submit("job");
  Do(WorkerDisconnected{"n"});
  Do(PauseRequested{"job"});
  EXPECT_THAT(Orders(Connect("n", "cpu_slots: 1 ranks { job_id: 'job' attempt: 1 }")),
              ElementsAre("save and stop job on n"));
  Do(ResumeRequested{"job"});
  EXPECT_THAT(Orders(Say("job", {kStopped})), ElementsAre("start job on n"));
}

TEST_F(Recovery, ACheckpointRequestIsNotAnsweredByAnOlderSave) {
  Connect("n");
  Submit("job");
  Say("job", {"event { step { step: 12 } }"});
  EXPECT_THAT(Orders(Do(CheckpointRequested{"job"})), ElementsAre("save job on n"));
  Say("job", {Saved(10)});
  EXPECT_TRUE(Job("job").checkpoint_pending());
  Say("job", {Saved(13)});
  EXPECT_FALSE(Job("job").checkpoint_pending());
}

TEST_F(Recovery, AJobThatCannotSaveIsNeverInterrupted) {
  Connect("n");
  Submit("off", "checkpoint { every_steps: 0 }");
  Connect("o", "cpu_slots: 1 supports_recovery: false");
  Submit("old");
  EXPECT_REFUSED(Try(PauseRequested{"off"}), "checkpoint.every_steps");
  EXPECT_REFUSED(Try(PauseRequested{"old"}), "upgrade");
  EXPECT_THAT(Orders(SubmitWith("urgent", "priority: 9")), IsEmpty());
  EXPECT_THAT(Orders(Do(DrainRequested{.node = "n", .requeue = true})), IsEmpty());
}

TEST_F(Recovery, PreemptsNoMoreThanItNeedsAndKeepsWhatItHasFreed) {
  Connect("n", "cpu_slots: 6");
  SubmitWith("peer", "priority: 5");
  SubmitWith("pair", "ranks: 2 priority: 1");
  SubmitWith("old", "");
  SubmitWith("new", "");
  EXPECT_THAT(Orders(SubmitWith("hopeless", "ranks: 7 priority: 5")), IsEmpty());
  EXPECT_THAT(Orders(SubmitWith("urgent", "ranks: 2 priority: 5")),
              ElementsAre("save and stop new on n"));
  EXPECT_THAT(Job("urgent").reason(), HasSubstr("job new to save"));
  EXPECT_THAT(Orders(Pass(absl::Seconds(1))), IsEmpty());
  EXPECT_THAT(Orders(SubmitWith("late", "")), IsEmpty());
  EXPECT_THAT(Orders(Say("new", {kStopped})),
              ElementsAre("start urgent on n", "start urgent on n"));
  EXPECT_THAT(Job("new").reason(), HasSubstr("preempted by job urgent"));
  EXPECT_THAT(Orders(SubmitWith("large", "ranks: 2 priority: 5")),
              ElementsAre("save and stop pair on n", "save and stop pair on n"));
}

TEST_F(Recovery, ShrinksToTheNodesThatAreLeftAndGrowsWhenTheyReturn) {
  for (const char* name : {"a", "b", "c", "d"}) Connect(name);
  SubmitWith("job", "ranks: 4 min_ranks: 3");
  Do(WorkerDisconnected{"b"});
  Pass(kGrace);
  End("job", kDied);
  EXPECT_EQ(Nodes("job"), "acd");
  Pass(absl::Seconds(10));
  Say("job", {kTrains});
  EXPECT_THAT(Job("job").reason(), HasSubstr("3 of 4 ranks"));
  EXPECT_THAT(Orders(Connect("b", "cpu_slots: 1", "second")), IsEmpty());
  EXPECT_EQ(Orders(Pass(absl::Seconds(10))).size(), 3) << "it has trained as long as it prepared";
  EXPECT_THAT(Orders(SubmitWith("late", "")), IsEmpty());
  End("job", kStopped);
  EXPECT_EQ(Nodes("job"), "abcd");
  EXPECT_EQ(Job("job").restarts(), 1);
  EXPECT_REFUSED(Try(Submitted{Spec("x", "resources { min_ranks: 2 }"), "", "x"}), "min_ranks");
}

TEST_F(Recovery, DoesNotGrowIntoSlotsThatAnEarlierJobWouldTakeFromIt) {
  Connect("n", "cpu_slots: 3");
  SubmitWith("first", "");
  SubmitWith("second", "");
  SubmitWith("large", "ranks: 3");
  SubmitWith("job", "ranks: 2 min_ranks: 1");
  Say("job", {kTrains});
  EXPECT_THAT(Orders(Say("first", {kSuccess})), IsEmpty());
}

}  // namespace
}  // namespace octet::server
