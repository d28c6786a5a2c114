#include "server/scheduler.h"

#include "absl/strings/str_cat.h"
#include "tests/server/scenario.h"

namespace octet::server {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr char kOneGpu[] = "cpu_slots: 1 gpus { ordinal: 0 compute_capability: 90 }";

std::string Ranks(int count, int priority = 0) {
  return absl::StrCat("resources { ranks: ", count, " priority: ", priority, " }");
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

class Placing : public Scenario {
 protected:
  Effects SubmitTask(const std::string& id, const std::string& task) {
    return Do(Submitted{Spec("shared", Ranks(8)), "", id, Parse<v1::Task>(task)});
  }
};

TEST_F(Placing, AGangTakesTheFewestAndFullestNodesInEvenShares) {
  Connect("a", "cpu_slots: 4");
  Connect("b", "cpu_slots: 2");
  Connect("c", "cpu_slots: 4");
  Connect("d", "cpu_slots: 1");
  Submit("two", Ranks(2));
  EXPECT_EQ(Nodes("two"), "bb");
  Submit("six", Ranks(6));
  EXPECT_EQ(Nodes("six"), "aaaccc");
  EXPECT_THAT(Submit("four", Ranks(4)).commands, IsEmpty());
  EXPECT_THAT(Job("four").reason(), HasSubstr("4 CPU slots: 3 of 11 are free"));
}

TEST_F(Placing, NoTensorGroupIsPartedWhereTheNodesHaveRoomForWholeOnes) {
  Connect("a", "cpu_slots: 4");
  Connect("b", "cpu_slots: 4");
  Submit("six", Ranks(6) + " sharding { tensor: 2 }");
  EXPECT_EQ(Nodes("six"), "aaaabb");
}

TEST_F(Placing, AJobThatMayShrinkTakesAMultipleOfWhatItsSpecSplits) {
  Connect("a", "cpu_slots: 5");
  Submit("job", "resources { ranks: 6 min_ranks: 2 } sharding { pipeline: 2 }");
  EXPECT_EQ(Nodes("job"), "aaaa");
}

TEST_F(Placing, AGangMixesNeitherGpuModelsNorVersionsNorLoopback) {
  Connect("a", "version: '1' gpus { name: 'H100' }");
  Connect("b", "version: '1' gpus { name: 'A100' }");
  Connect("c", "version: '2' gpus { name: 'H100' }");
  Connect("d", "version: '1' gpus { name: 'H100' } loopback: true");
  Submit("job", Ranks(2));
  EXPECT_THAT(Job("job").reason(), HasSubstr("only 1 of 4 can work together"));
  Connect("e", "version: '1' gpus { name: 'H100' }");
  EXPECT_EQ(Nodes("job"), "ae");
}

TEST_F(Placing, HigherPriorityGoesFirstAndIsNeverOvertaken) {
  Submit("low", Ranks(1, -1));
  Submit("first");
  Submit("high", Ranks(2, 1));
  Submit("top", Ranks(1, 2));
  Connect("n", "cpu_slots: 2");
  EXPECT_EQ(Nodes("top"), "n");
  EXPECT_THAT(Job("first").reason(), HasSubstr("are kept for"));
  Report("n", "top", 1, {kSuccess});
  EXPECT_EQ(Nodes("high"), "nn");
}

TEST_F(Placing, SmallJobsOvertakeALargeOneOnlyWithinTheWindow) {
  Connect("n", "cpu_slots: 2");
  Submit("running");
  Submit("too-large", Ranks(3));
  Submit("large", Ranks(2));
  Submit("early");
  EXPECT_EQ(Nodes("early"), "n");
  Pass(kBackfillWindow);
  Submit("late");
  Report("n", "early", 1, {kSuccess});
  EXPECT_EQ(Nodes("late"), "");
  Report("n", "running", 1, {kSuccess});
  EXPECT_EQ(Nodes("large"), "nn");
  EXPECT_THAT(Job("too-large").reason(), HasSubstr("lower resources.ranks"));
}

TEST_F(Placing, APreviewTakesNoSlotABenchmarkOneAndNeitherTheFolder) {
  Connect("n", "cpu_slots: 2");
  Submit("shared");
  SubmitTask("preview", "preview { samples: 3 }");
  SubmitTask("bench", "bench { steps: 3 }");
  SubmitTask("second", "bench { steps: 3 }");
  EXPECT_EQ(Nodes("preview") + Nodes("bench") + "|" + Nodes("second"), "nn|");
  EXPECT_EQ(PageOfJobs(state_, {}, now_).value().jobs_size(), 1);

  Report("n", "preview", 1, {"event { result { preview { notices: 'seen' } } }"});
  EXPECT_EQ(Job("preview").preview().notices(0), "seen");
  EXPECT_NE(state_.jobs.FindByFolder("/runs/shared"), nullptr);
  Pass(kTaskLinger);
  EXPECT_EQ(state_.jobs.Find("preview"), nullptr);
  EXPECT_REFUSED(Try(Submitted{Spec("x"), "", "x", Parse<v1::Task>("preview {}")}), "samples");
}

TEST_F(Placing, APlanRunsOnAWorkerWithNoSlotAndKeepsItsAnswer) {
  Connect("n", "cpu_slots: 0");
  SubmitTask("plan", "plan { gpu: 'h100-80gb' ranks: 1024 }");
  Report("n", "plan", 1, {"event { result { plan { parameters: 7 } } }"});
  EXPECT_EQ(Job("plan").dry_run().parameters(), 7);
  const auto submit = [&](const std::string& plan) {
    return Try(Submitted{Spec("x"), "", "x", Parse<v1::Task>("plan { " + plan + " }")});
  };
  EXPECT_REFUSED(submit("ranks: 1025"), "ranks");
  EXPECT_REFUSED(submit("gpus_per_node: -1"), "gpus_per_node");
  EXPECT_REFUSED(submit("gpu: '" + std::string(65, 'x') + "'"), "gpu");
}

}  // namespace
}  // namespace octet::server
