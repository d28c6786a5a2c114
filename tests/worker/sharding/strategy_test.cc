#include "worker/sharding/strategy.h"

#include "common/spec/spec.h"
#include "kernels/cpu/backend.h"
#include "tests/worker/engine/rig.h"
#include "worker/planner/planner.h"

namespace octet::testing {
namespace {

TEST(Grid, NodesOfUnequalSizeCountAsTheLargestThatDividesThem) {
  const auto shape = [](const std::vector<std::string>& nodes) {
    return std::pair(GridOf(nodes).node_ranks, GridOf(nodes).nodes);
  };
  EXPECT_EQ(shape({}), std::pair(1, 1));
  EXPECT_EQ(shape({"a", "a", "a"}), std::pair(3, 1));
  EXPECT_EQ(shape({"a", "a", "a", "b", "b", "b"}), std::pair(3, 2));
  EXPECT_EQ(shape({"a", "a", "a", "a", "b", "b"}), std::pair(2, 3));
  EXPECT_EQ(shape({"a", "a", "b"}), std::pair(1, 3));
}

TEST(Grid, KnowsTheMostRanksOnOneHost) {
  using Nodes = std::vector<std::string>;
  EXPECT_EQ(GridOf({}).host_ranks, 1);
  EXPECT_EQ(GridOf(Nodes{"a", "a", "b", "b"}).host_ranks, 2);
  EXPECT_EQ(GridOf(Nodes{"a", "b", "b", "b", "c"}).host_ranks, 3);
}

TEST(Strategy, AutoTakesTheLeastTrafficBetweenNodesThatFits) {
  ModelConfig config = GoldenConfig("llama3");
  config.layers = 64;
  const ParameterTable table(config);
  // Four micro-batches on each rank.
  const Samples samples = Samples::Random(std::vector<int>(64, 4), 100);
  const std::vector<int64_t> step = samples.All();
  v1::JobSpec spec;
  spec.mutable_training()->set_micro_batch_tokens(4);
  spec.mutable_memory()->set_recompute("none");
  const std::unique_ptr<Backend> cpu = MakeCpuBackend(1);

  // Each time with one byte less than the last choice took.
  std::vector<std::string_view> choices;
  for (Fleet fleet = {{4, 4}, int64_t{1} << 40, int64_t{1} << 50};;) {
    const auto layout =
        PlanLayout(WithDefaults(spec), {config, table, {samples, step, 256, 64, 4}, *cpu, fleet});
    if (!layout.ok()) break;
    choices.push_back(NameOf(layout->sharding));
    fleet.free_bytes =
        Engine::PlannedBytes(*cpu, config, table, *layout) + Gang::kExchangeBytes - 1;
  }
  EXPECT_THAT(choices, ::testing::ElementsAre("shard_optimizer", "hybrid_shard_zero2",
                                              "hybrid_shard", "full_shard"));
}

// One collective between three ranks on three nodes, which took each of them as long as it waited.
StepTiming Analyse(const std::vector<RankSeconds>& ranks) {
  std::vector<std::vector<float>> durations;
  durations.reserve(ranks.size());
  for (const RankSeconds& rank : ranks) durations.push_back({static_cast<float>(rank.wait)});
  return AnalyseStep({1, 3}, ranks, {{{Collective::kAllGather, 1, 100}}}, durations);
}

TEST(StepTiming, AWaitThatAllRanksShareIsTheNetwork) {
  const StepTiming timing = Analyse({{1, 0, 4}, {1, 0, 4}, {1, 0, 4}});
  EXPECT_EQ(timing.network, 4);
  EXPECT_EQ(timing.straggler, 0);
  EXPECT_EQ(timing.transfers.at(0).seconds, 4);
}

TEST(StepTiming, AWaitForALateRankIsNotTransfer) {
  const StepTiming timing = Analyse({{1, 0, 4}, {4.5, 0, 0.5}, {1, 0, 4}});
  EXPECT_EQ(timing.straggler, 3.5);
  EXPECT_EQ(timing.network, 0.5);
  EXPECT_EQ(timing.transfers.at(0).seconds, 0.5);
}

TEST(StepTiming, ARankThatIsLateForWantOfSamplesIsNoStraggler) {
  const StepTiming timing = Analyse({{1, 0, 4}, {1, 3.5, 0.5}, {1, 0, 4}});
  EXPECT_EQ(timing.data, 3.5);
  EXPECT_EQ(timing.straggler, 0);
}

TEST(StepTiming, RanksThatTakeTurnsAtBeingLateAreNotTheNetwork) {
  const Transfer gather = {Collective::kAllGather, 0, 100};
  const StepTiming timing =
      AnalyseStep({2, 1}, {{4, 0, 3}, {4, 0, 3}}, {{gather, gather}}, {{2.5, 0.5}, {0.5, 2.5}});
  EXPECT_EQ(timing.network, 1);
  EXPECT_EQ(timing.straggler, 2);
}

}  // namespace
}  // namespace octet::testing
