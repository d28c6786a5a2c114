// What makes a job save and end its attempt: drains, pauses, preemption and growth.

#include "tests/server/scenario.h"

namespace octet::server {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr char kTrains[] = "event { plan { total_steps: 100 } }";
constexpr char kStopped[] = "event { result { stopped: true } }";

using Interrupting = Scenario;

TEST_F(Interrupting, AStoppedOrDrainedWorkerCostsNoRestart) {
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

TEST_F(Interrupting, ADrainedJobWithNowhereToGoTrainsOnUntilItCouldMove) {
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

TEST_F(Interrupting, AnUndrainOrKeepJobsCallsAMoveOff) {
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

TEST_F(Interrupting, ADrainWithRequeueMovesAJobThatHasNowhereToGo) {
  Connect("n");
  Submit("job");
  EXPECT_REFUSED(Try(DrainRequested{.node = "n", .keep_jobs = true, .requeue = true}), "not both");
  EXPECT_FALSE(DescribeNodes(state_)[0].drained());
  EXPECT_THAT(Orders(Do(DrainRequested{.node = "n", .requeue = true})),
              ElementsAre("save and stop job on n"));
  End("job", kStopped);
  EXPECT_THAT(Job("job").reason(), HasSubstr("worker n is drained"));
}

TEST_F(Interrupting, APausedJobKeepsItsFolderAndItsPlaceButNoSlot) {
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

TEST_F(Interrupting, AResumeOvertakesAPauseAndAMissedOrderIsRepeated) {
  Connect("n");
  Submit("job");
  Do(WorkerDisconnected{"n"});
  Do(PauseRequested{"job"});
  EXPECT_THAT(Orders(Connect("n", "cpu_slots: 1 ranks { job_id: 'job' attempt: 1 }")),
              ElementsAre("save and stop job on n"));
  Do(ResumeRequested{"job"});
  EXPECT_THAT(Orders(Say("job", {kStopped})), ElementsAre("start job on n"));
}

TEST_F(Interrupting, ACheckpointRequestIsNotAnsweredByAnOlderSave) {
  Connect("n");
  Submit("job");
  Say("job", {"event { step { step: 12 } }"});
  EXPECT_THAT(Orders(Do(CheckpointRequested{"job"})), ElementsAre("save job on n"));
  Say("job", {Saved(10)});
  EXPECT_TRUE(Job("job").checkpoint_pending());
  Say("job", {Saved(13)});
  EXPECT_FALSE(Job("job").checkpoint_pending());
}

TEST_F(Interrupting, AJobThatCannotSaveIsNeverInterrupted) {
  Connect("n");
  Submit("off", "checkpoint { every_steps: 0 }");
  Connect("o", "cpu_slots: 1 supports_recovery: false");
  Submit("old");
  EXPECT_REFUSED(Try(PauseRequested{"off"}), "checkpoint.every_steps");
  EXPECT_REFUSED(Try(PauseRequested{"old"}), "upgrade");
  EXPECT_THAT(Orders(SubmitWith("urgent", "priority: 9")), IsEmpty());
  EXPECT_THAT(Orders(Do(DrainRequested{.node = "n", .requeue = true})), IsEmpty());
}

TEST_F(Interrupting, AWorkerThatWouldPassOverASettingDoesNotGetTheJob) {
  Connect("old", "cpu_slots: 2 checks_spec: false");
  EXPECT_THAT(Orders(Submit("adapted", "adapter { rank: 8 }")), IsEmpty());
  EXPECT_THAT(Job("adapted").reason(), ::testing::HasSubstr("old: too old"));
  Submit("plain");
  EXPECT_EQ(Job("plain").state(), v1::JOB_STATE_PREPARING);
  Connect("new");
  EXPECT_EQ(Job("adapted").placements(0).node(), "new");
}

TEST_F(Interrupting, AWorkerThatWouldPassOverASettingDoesNotPlanTheJobEither) {
  Connect("a-old", "checks_spec: false");
  Do(Submitted{Spec("plan", "adapter { rank: 8 }"), "", "plan", Parse<v1::Task>("plan {}")});
  EXPECT_THAT(Job("plan").reason(), HasSubstr("a-old: too old"));
  Connect("new");
  EXPECT_EQ(Job("plan").placements(0).node(), "new");
}

TEST_F(Interrupting, PreemptsNoMoreThanItNeedsAndKeepsWhatItHasFreed) {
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

TEST_F(Interrupting, ShrinksToTheNodesThatAreLeftAndGrowsWhenTheyReturn) {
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

TEST_F(Interrupting, GrowsOnlyToAMultipleOfTheSplitThatItChose) {
  Connect("a", "cpu_slots: 4");
  SubmitWith("job", "ranks: 12 min_ranks: 4");
  Say("job", {"event { plan { total_steps: 100 spec { sharding { context: 4 } } } }"});
  Connect("b", "cpu_slots: 3");
  EXPECT_THAT(Orders(Pass(absl::Minutes(1))), IsEmpty());
  Connect("c", "cpu_slots: 2");
  Pass(absl::Minutes(1));
  End("job", kStopped);
  EXPECT_EQ(Nodes("job").size(), 8);
}

TEST_F(Interrupting, DoesNotGrowIntoSlotsThatAnEarlierJobWouldTakeFromIt) {
  Connect("n", "cpu_slots: 3");
  SubmitWith("first", "");
  SubmitWith("second", "");
  SubmitWith("large", "ranks: 3");
  SubmitWith("job", "ranks: 2 min_ranks: 1");
  Say("job", {kTrains});
  EXPECT_THAT(Orders(Say("first", {kSuccess})), IsEmpty());
}

TEST_F(Interrupting, StepsThatAPauseOrAPreemptionDiscardsAreNamed) {
  const std::vector<std::string> failed_save = {Saved(4), "event { step { step: 7 } }",
                                                "event { checkpoint { step: 7 problem: 'I/O' } }"};
  const auto names_them = HasSubstr("steps 5 to 7 are not saved and will run again: I/O");
  Connect("n");
  Submit("paused");
  Do(PauseRequested{"paused"});
  Say("paused", failed_save);
  EXPECT_THAT(Job("paused").reason(), HasSubstr("the last save failed: I/O"));
  EXPECT_THAT(Say("paused", {kStopped}).histories.at("paused").lines, ElementsAre(names_them));
  EXPECT_THAT(Job("paused").reason(), names_them);

  Submit("preempted");
  SubmitWith("urgent", "priority: 1");
  Say("preempted", failed_save);
  EXPECT_THAT(Say("preempted", {kStopped}).histories.at("preempted").lines,
              ElementsAre(names_them));
  EXPECT_THAT(Job("preempted").reason(), names_them);
}

}  // namespace
}  // namespace octet::server
