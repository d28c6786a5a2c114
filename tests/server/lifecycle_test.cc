// A job of one rank, from its start to its end.

#include "absl/strings/str_cat.h"
#include "tests/server/scenario.h"

namespace octet::server {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr char kHoldsA[] = "cpu_slots: 1 ranks { job_id: 'a' attempt: 1 }";

std::string Step(int number, double seconds) {
  return absl::StrCat("event { step { step: ", number, " tokens: 1000 seconds: ", seconds, " } }");
}

// Job `a` has been given to worker `n`.
class StartedJob : public Scenario {
 protected:
  StartedJob() {
    Connect("n");
    Submit("a");
  }
};

TEST_F(StartedJob, FollowsItsRankFromProgressToSummary) {
  Report("n", "a", 1, {"event { progress { activity: 'tokenising' } }"});
  EXPECT_EQ(Job("a").state(), v1::JOB_STATE_PREPARING);
  EXPECT_EQ(Job("a").progress().activity(), "tokenising");
  Report("n", "a", 2, {"event { plan { total_steps: 10 } }", Step(1, 1)});
  EXPECT_EQ(Job("a").state(), v1::JOB_STATE_RUNNING);
  EXPECT_FALSE(Job("a").has_progress());
  Report("n", "a", 4, {kSuccess});
  EXPECT_EQ(Job("a").state(), v1::JOB_STATE_SUCCEEDED);
  EXPECT_EQ(Job("a").summary(), "done");
  EXPECT_FALSE(Job("a").has_seconds_left());
}

TEST_F(StartedJob, SpeedAndTimeLeftLeaveOutTheSlowFirstStep) {
  Report("n", "a", 1, {"event { plan { total_steps: 10 } }", Step(1, 60), Step(2, 1), Step(3, 3)});
  EXPECT_DOUBLE_EQ(Job("a").tokens_per_second(), 2000.0 / 4);
  EXPECT_DOUBLE_EQ(Job("a").seconds_left(), 7 * 2.0);
}

TEST_F(StartedJob, AReportThatArrivesTwiceCountsOnce) {
  Report("n", "a", 1, {Step(1, 1), "log_line: 'one'"});
  const Effects again = Report("n", "a", 1, {Step(1, 1), "log_line: 'one'", "log_line: 'two'"});
  EXPECT_EQ(Job("a").totals().tokens(), 1000);
  EXPECT_EQ(again.histories.at("a").first_line, 1);
  EXPECT_THAT(again.histories.at("a").lines, ElementsAre("two"));
  EXPECT_EQ(again.commands.at(0).message.acknowledgement().sequence(), 3);
}

TEST_F(StartedJob, RefusesReportsOfAnotherAttemptOrWorker) {
  Connect("other");
  EXPECT_THAT(Report("n", "a", 1, {kSuccess}, /*attempt=*/0).jobs_before, IsEmpty());
  EXPECT_THAT(Report("other", "a", 1, {kSuccess}).jobs_before, IsEmpty());
  EXPECT_EQ(Job("a").state(), v1::JOB_STATE_PREPARING);
}

TEST_F(StartedJob, BadInputIsNotRetryable) {
  Report("n", "a", 1,
         {"event { result { failure { code: ERROR_CODE_INVALID_INPUT message: 'line 3' } } }"});
  EXPECT_EQ(Job("a").state(), v1::JOB_STATE_FAILED);
  EXPECT_EQ(Job("a").reason(), "line 3");
  EXPECT_FALSE(Job("a").retryable());
}

TEST_F(StartedJob, KeepsItsSlotAfterACancelUntilTheRankHasEnded) {
  Submit("b");
  EXPECT_THAT(Orders(Do(CancelRequested{"a"})), ElementsAre("stop a on n"));
  EXPECT_THAT(Orders(Pass(absl::Hours(1))), IsEmpty());
  EXPECT_THAT(Orders(Report("n", "a", 1, {"event { result { failure {} } }"})),
              ElementsAre("start b on n"));
  EXPECT_EQ(Job("a").state(), v1::JOB_STATE_CANCELLED);
  EXPECT_FALSE(Job("a").has_failure());
}

TEST_F(StartedJob, ThatFinishesDespiteACancelHasSucceeded) {
  Do(CancelRequested{"a"});
  Report("n", "a", 1, {kSuccess});
  Do(CancelRequested{"a"});
  EXPECT_EQ(Job("a").state(), v1::JOB_STATE_SUCCEEDED);
  EXPECT_REFUSED(Try(CancelRequested{"nobody"}), "nobody");
}

TEST_F(StartedJob, FailsOnlyWhenItsWorkerStaysAwayForTheGracePeriod) {
  Do(WorkerDisconnected{"n"});
  Pass(kGrace - absl::Seconds(1));
  EXPECT_THAT(Job("a").reason(), HasSubstr("out of contact"));
  EXPECT_THAT(Orders(Connect("n", kHoldsA)), IsEmpty());
  Pass(kGrace);
  EXPECT_EQ(Job("a").state(), v1::JOB_STATE_PREPARING);
  EXPECT_EQ(Job("a").reason(), "");

  Do(WorkerDisconnected{"n"});
  Pass(kGrace);
  EXPECT_EQ(Job("a").failure().code(), v1::ERROR_CODE_WORKER_LOST);
  EXPECT_TRUE(Job("a").retryable());
}

TEST_F(StartedJob, ThatWasGivenUpIsStoppedBeforeItsWorkerGetsAnother) {
  Submit("b");
  Do(WorkerDisconnected{"n"});
  Pass(kGrace);
  EXPECT_THAT(Orders(Connect("n", kHoldsA)), ElementsAre("stop a on n"));
  EXPECT_THAT(Orders(Report("n", "a", 1, {kSuccess})), ElementsAre("start b on n"));
  EXPECT_EQ(Job("a").state(), v1::JOB_STATE_FAILED);
}

TEST_F(StartedJob, GetsTheStartOrStopThatItsWorkerMissed) {
  Do(WorkerDisconnected{"n"});
  EXPECT_THAT(Orders(Connect("n")), ElementsAre("start a on n"));
  Do(WorkerDisconnected{"n"});
  Do(CancelRequested{"a"});
  EXPECT_THAT(Orders(Connect("n", kHoldsA)), ElementsAre("stop a on n"));
}

TEST_F(StartedJob, FailsAtOnceWhenItsWorkerComesBackRestarted) {
  Do(WorkerDisconnected{"n"});
  Connect("n", "cpu_slots: 1", "second");
  EXPECT_EQ(Job("a").failure().code(), v1::ERROR_CODE_WORKER_LOST);
  EXPECT_THAT(Job("a").reason(), HasSubstr("restarted"));
}

TEST_F(StartedJob, IsNotDisturbedByASecondWorkerOfTheSameName) {
  EXPECT_REFUSED(Try(WorkerConnected{Parse<v1::Hello>("name: 'n' instance: 'twin'")}), "--name");
  EXPECT_REFUSED(Try(WorkerConnected{Parse<v1::Hello>("name: 'two words'")}), "--name");
  EXPECT_EQ(Job("a").state(), v1::JOB_STATE_PREPARING);
}

TEST_F(StartedJob, IsAsBeforeWhenAnEventIsUndone) {
  Submit("b");
  Undo(state_, Submit("c"));
  Undo(state_, Report("n", "a", 1, {kSuccess}));
  EXPECT_EQ(state_.jobs.Find("c"), nullptr);
  EXPECT_EQ(Job("b").state(), v1::JOB_STATE_QUEUED);
  EXPECT_THAT(Orders(Report("n", "a", 1, {kSuccess})), ElementsAre("start b on n"));
}

}  // namespace
}  // namespace octet::server
