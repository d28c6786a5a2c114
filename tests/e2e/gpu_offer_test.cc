// Which GPUs a worker offers, given what its probe says.

#include "tests/e2e/service.h"

namespace octet::testing {
namespace {

using ::testing::HasSubstr;

using GpuOffers = Service;

TEST_F(GpuOffers, OffersTheGpusThatTheProbeFinds) {
  worker_environment["FAKE_PROBE"] = "gpus { ordinal: 3 } components { name: 'driver' }";
  StartBoth();
  EXPECT_EQ(Log(RunToEnd("describe").id()).at(0), "attempt 1, gpu 3, no token");
}

TEST_F(GpuOffers, AGpuCanBeOfferedSeveralTimes) {
  worker_environment["FAKE_PROBE"] = "gpus { ordinal: 0 } gpus { ordinal: 3 }";
  StartServer();
  StartWorker("node", {"--test-ranks-per-gpu", "2", "--gpus", "6,7"});
  v1::JobSpec spec = Scripted("describe");
  spec.mutable_resources()->set_ranks(2);
  EXPECT_THAT(Log(AwaitEnd(Submit(spec)).id()), ::testing::Contains(HasSubstr("gpu 3")).Times(2));
}

TEST_F(GpuOffers, AGpuThatCannotTrainIsNotOfferedAndACudaJobSaysWhy) {
  worker_environment["FAKE_PROBE"] =
      "gpus {} components { name: 'cuDNN' problem: 'too old' advice: 'upgrade it' }";
  StartBoth();
  v1::JobSpec spec = Scripted("");
  spec.mutable_resources()->set_device("cuda");
  EXPECT_THAT(Get(Submit(spec)).value().reason(), HasSubstr("node: cuDNN: too old; upgrade it"));
  EXPECT_THAT(Log(RunToEnd("describe").id()).at(0), HasSubstr("gpu -1"));
}

TEST_F(GpuOffers, AFailingProbeLeavesAWorkerItsCpuSlots) {
  worker_environment["FAKE_PROBE"] = "nonsense";
  StartBoth();
  StartWorker("other", {"--no-gpus", "--cpu-slots", "3"});
  ASSERT_OK_AND_ASSIGN(const v1::ListNodesResponse list, ListNodes());
  EXPECT_THAT(list.nodes(0).gpu_problem(), HasSubstr("status 9"));
  EXPECT_EQ(list.nodes(0).free_cpu_slots(), 1);
  EXPECT_THAT(list.nodes(1).gpu_problem(), HasSubstr("--no-gpus"));
  EXPECT_EQ(list.nodes(1).free_cpu_slots(), 3);
}

}  // namespace
}  // namespace octet::testing
