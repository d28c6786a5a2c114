#include "absl/strings/str_cat.h"
#include "server/admission.h"
#include "tests/server/scenario.h"

namespace octet::server {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr char kOneGpu[] = "cpu_slots: 1 gpus { ordinal: 0 compute_capability: 90 }";
constexpr char kHoldsA[] = "cpu_slots: 1 ranks { job_id: 'a' attempt: 1 }";

std::string Step(int number, double seconds) {
  return absl::StrCat("event { step { step: ", number, " tokens: 1000 seconds: ", seconds, " } }");
}

using Submitting = Scenario;

TEST_F(Submitting, ABadSpecIsRefusedAndLeavesNothing) {
  EXPECT_REFUSED(Try(Submitted{Spec("a", "optimizer { beta1: 2 }"), "", "a"}), "optimizer.beta1");
  v1::JobSpec relative = Spec("a");
  relative.set_output_dir("runs/a");
  EXPECT_REFUSED(Try(Submitted{relative, "", "a"}), "output_dir");
  v1::JobSpec huge = Spec("a");
  for (int i = 0; i < 300; ++i) huge.mutable_data()->add_train("/" + std::string(1000, 'x'));
  EXPECT_REFUSED(Try(Submitted{huge, "", "a"}), "limit");
  EXPECT_REFUSED(Try(Submitted{Spec("a"), std::string(129, 'r'), "a"}), "request_id");
  EXPECT_THAT(state_.jobs.all(), IsEmpty());
}

TEST_F(Submitting, ASettingFromANewerClientIsRefusedNotIgnored) {
  v1::JobSpec spec = Spec("a");
  v1::ModelSpec::GetReflection()->MutableUnknownFields(spec.mutable_model())->AddVarint(999, 1);
  EXPECT_REFUSED(Try(Submitted{spec, "", "a"}), "upgrade the server");
}

TEST_F(Submitting, TheSameSpecAndFolderGiveTheSameJobUntilItEnds) {
  Submit("a");
  EXPECT_EQ(Do(Submitted{Spec("/./a/", "training { seed: 42 }"), "", "b"}).job_id, "a");
  Do(CancelRequested{"a"});
  EXPECT_EQ(Do(Submitted{Spec("a"), "", "b"}).job_id, "b");
}

TEST_F(Submitting, AnotherSpecOnABusyFolderIsRefused) {
  Submit("a");
  EXPECT_REFUSED(Try(Submitted{Spec("a/", "training { seed: 1 }"), "", "b"}), "/runs/a", "job a");
}

TEST_F(Submitting, AFolderStaysBusyWhileItsJobIsBeingCancelled) {
  Connect("n");
  Submit("a");
  Do(CancelRequested{"a"});
  EXPECT_REFUSED(Try(Submitted{Spec("a"), "", "b"}), "being cancelled");
}

TEST_F(Submitting, ARequestIdFindsItsJobEvenAfterItEnded) {
  Do(Submitted{Spec("a"), "first", "a"});
  Do(Submitted{Spec("a"), "second", "b"});
  Do(CancelRequested{"a"});
  EXPECT_EQ(Do(Submitted{Spec("a"), "first", "c"}).job_id, "a");
  EXPECT_EQ(Do(Submitted{Spec("a"), "second", "c"}).job_id, "a");
  EXPECT_REFUSED(Try(Submitted{Spec("other"), "first", "c"}), "request_id", "job a");
}

TEST_F(Submitting, AFullQueueRefusesMore) {
  v1::JobRecord record = Parse<v1::JobRecord>("job { state: JOB_STATE_QUEUED }");
  for (size_t number = 1; number <= kMaxQueuedJobs; ++number) {
    record.set_number(number);
    record.mutable_job()->set_id(absl::StrCat(number));
    state_.jobs.Put(record);
  }
  EXPECT_REFUSED(Try(Submitted{Spec("a"), "", "a"}), "queue is full");
}

TEST_F(Submitting, PagesListEveryJobOnceNewestFirst) {
  for (const char* id : {"a", "b", "c", "d", "e"}) Submit(id);
  auto request = Parse<v1::ListJobsRequest>("page_size: 2");
  std::string seen;
  do {
    ASSERT_OK_AND_ASSIGN(const v1::ListJobsResponse page, PageOfJobs(state_, request, now_));
    for (const v1::Job& job : page.jobs()) seen += job.id();
    seen += "|";
    request.set_page_token(page.next_page_token());
    Submit("late" + std::to_string(seen.size()));
  } while (!request.page_token().empty());
  EXPECT_EQ(seen, "ed|cb|a|");
  request.set_page_token("nonsense");
  EXPECT_REFUSED(PageOfJobs(state_, request, now_), "page_token");
}

using Scheduling = Scenario;

TEST_F(Scheduling, JobsTakeASlotInTheOrderOfSubmission) {
  for (const char* id : {"c", "a", "b"}) Submit(id);
  EXPECT_THAT(Orders(Connect("n")), ElementsAre("start c on n"));
  EXPECT_EQ(Job("c").state(), v1::JOB_STATE_PREPARING);
  EXPECT_EQ(Job("c").attempt(), 1);
  EXPECT_THAT(Orders(Report("n", "c", 1, {kSuccess})), ElementsAre("start a on n"));
}

TEST_F(Scheduling, AutoWaitsForABusyGpuAndHoldsUpNoCpuJob) {
  Connect("n", kOneGpu);
  EXPECT_THAT(Orders(Submit("a")), ElementsAre("start a on n gpu 0"));
  EXPECT_THAT(Orders(Submit("b")), IsEmpty());
  EXPECT_THAT(Job("b").reason(), HasSubstr("free GPU"));
  EXPECT_THAT(Orders(Submit("c", "resources { device: 'cpu' }")), ElementsAre("start c on n"));
}

TEST_F(Scheduling, AutoTakesTheCpuOnlyOnceTheGpuWorkerIsLost) {
  Connect("cpu");
  Connect("gpu", kOneGpu);
  Do(WorkerDisconnected{"gpu"});
  EXPECT_THAT(Orders(Submit("a")), IsEmpty());
  EXPECT_THAT(Job("a").reason(), HasSubstr("worker gpu is out of contact"));
  EXPECT_THAT(Orders(Pass(kGrace)), ElementsAre("start a on cpu"));
}

TEST_F(Scheduling, Fp8WaitsForACardThatHasIt) {
  Connect("n",
          "gpus { ordinal: 0 compute_capability: 80 } gpus { ordinal: 1 compute_capability: 89 }");
  const std::string fp8 = "precision { compute: 'fp8' }";
  EXPECT_THAT(Orders(Submit("a", fp8)), ElementsAre("start a on n gpu 1"));
  EXPECT_THAT(Orders(Submit("b", fp8)), IsEmpty());
  EXPECT_THAT(Job("b").reason(), HasSubstr("GPU with FP8"));
  EXPECT_THAT(Orders(Submit("c")), ElementsAre("start c on n gpu 0"));
}

TEST_F(Scheduling, AQueuedJobSaysWhyItWaits) {
  Submit("a", "resources { device: 'cuda' }");
  EXPECT_THAT(Job("a").reason(), HasSubstr("none is connected"));
  Connect("n", "cpu_slots: 0 gpu_problem: 'cuDNN is too old'");
  EXPECT_THAT(Job("a").reason(), HasSubstr("n: cuDNN is too old"));
  Submit("b");
  EXPECT_THAT(Job("b").reason(), HasSubstr("--cpu-slots 0"));
}

TEST_F(Scheduling, ALeavingWorkerGetsNoJob) {
  Connect("n");
  Submit("a");
  Submit("b");
  Do(WorkerLeaving{"n"});
  EXPECT_THAT(Orders(Report("n", "a", 1, {kSuccess})), IsEmpty());
}

TEST_F(Scheduling, NodesAreListedInPagesWithTheirFreeSlots) {
  Connect("b", "gpus { ordinal: 0 }");
  Connect("a", "cpu_slots: 2 version: '1.2.3'");
  Submit("job", "resources { device: 'cpu' }");
  auto request = Parse<v1::ListNodesRequest>("page_size: 1");
  ASSERT_OK_AND_ASSIGN(v1::ListNodesResponse page, PageOfNodes(state_, request));
  ASSERT_EQ(page.nodes_size(), 1);
  EXPECT_EQ(page.nodes(0).ShortDebugString(),
            R"(name: "a" up: true version: "1.2.3" cpu_slots: 2 free_cpu_slots: 1 job_ids: "job")");
  request.set_page_token(page.next_page_token());
  ASSERT_OK_AND_ASSIGN(page, PageOfNodes(state_, request));
  EXPECT_EQ(page.nodes(0).free_gpus(), 1);
  EXPECT_EQ(page.next_page_token(), "");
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
