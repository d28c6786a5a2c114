// Jobs that stop and go on, held to the same jobs undisturbed.

#include "tests/worker/job/resume_fixture.h"

namespace octet::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST_F(Resume, TwentyFp8StepsEqualTenARestartAndTenAndOneInTheSecondEpoch) {
  // An epoch has ten steps.
  settings_.insert(settings_.end(),
                   {"precision.compute=fp8", "training.steps=20", "training.neftune_alpha=2",
                    "precision.weights=bf16", "precision.fp8.amax_history=4"});
  for (const std::string nodes : {"a", "aa"}) {
    ASSERT_OK(Run(nodes + "-whole", {.nodes = nodes}).status());
    int64_t last = 0;
    for (const int64_t stop : {10, 13, -1}) {
      const JobOutcome outcome = Run(nodes, {.nodes = nodes, .stop_at = stop});
      EXPECT_EQ(outcome.plan.resumed_step(), last);
      for (const v1::RankResult& result : outcome.results) EXPECT_EQ(result.stopped(), stop > 0);
      last = outcome.saves.back().step();
    }
    ExpectSameRun(nodes, nodes + "-whole");
  }
}

TEST_F(Resume, EachStorageFormatGoesOnBitForBit) {
  settings_.insert(settings_.end(), {"precision.compute=auto", "sharding.strategy=full_shard"});
  const Settings formats[] = {{"precision.level=o2"},
                              {"precision.compute=bf16", "precision.moments=int8",
                               "memory.offload.optimizer=host", "memory.offload.weights=host"},
                              // The scale moves on both sides of the restart.
                              {"precision.compute=fp16", "precision.loss_scale.window=2"}};
  for (const Settings& format : formats) {
    SCOPED_TRACE(format.front());
    const std::string folder = std::to_string(attempts_);
    ASSERT_OK(Run(folder + "-whole", {format, "aa"}).status());
    ASSERT_OK(Run(folder, {format, "aa", 5}).status());
    EXPECT_EQ(Run(folder, {format, "aa"}).plan.resumed_step(), 5);
    ExpectSameRun(folder, folder + "-whole");
  }
}

TEST_F(Resume, WithNoRoomForASnapshotItSavesTheSame) {
  settings_.emplace_back("memory.recompute=none");
  ASSERT_OK(Run("whole").status());
  const auto limit = [](int kibibytes) {
    return Settings{"memory.host_limit=" + std::to_string(kibibytes) + "KiB"};
  };
  int too_little = 1;
  int enough = 8 << 20;
  while (enough - too_little > 64) {
    const int middle = (too_little + enough) / 2;
    (Run(std::to_string(middle), {limit(middle), "a", 1}).status().ok() ? enough : too_little) =
        middle;
  }
  log_.str("");
  ASSERT_OK(Run("out", {limit(enough), "a", 5}).status());
  EXPECT_THAT(log_.str(), HasSubstr("training waits"));
  EXPECT_THAT(Saved("out"), ElementsAre(4, 5));
  ASSERT_OK(Run("out", {limit(enough)}).status());
  ExpectSameRun("out", "whole");
}

TEST_F(Resume, SavedOnFourRanksItGoesOnUnderAnyStrategyOnThreeAndOnOne) {
  // A smaller one magnifies the rounding of gradients that nearly cancel.
  settings_.emplace_back("optimizer.epsilon=1e-5");
  ASSERT_OK(Run("whole").status());
  ASSERT_OK(Run("four", {{"sharding.strategy=hybrid_shard"}, "aabb", 5}).status());
  for (const auto& [nodes, strategy] :
       {std::pair{"aaa", "full_shard"}, {"ab", "no_shard"}, {"a", "auto"}}) {
    Copy("four", nodes);
    const JobOutcome outcome = Run(nodes, {{std::string("sharding.strategy=") + strategy}, nodes});
    EXPECT_EQ(outcome.plan.resumed_step(), 5);
    ExpectToContinue(outcome, Metrics("whole"));
  }
}

TEST_F(Resume, ItKeepsThePrecisionAndRefusesOtherTrainingOrData) {
  fs::copy(SourcePath("tests/golden/qwen2/train.jsonl"), Path("data.jsonl"));
  settings_.push_back("data.train=" + Path("data.jsonl").string());
  ASSERT_OK(Run("out", {.settings = {"precision.compute=fp8"}, .stop_at = 2}).status());
  settings_.emplace_back("precision.compute=auto");
  const JobOutcome again =
      Run("out", {.settings = {"training.micro_batch_tokens=99"}, .stop_at = 3});
  EXPECT_EQ(again.plan.spec().precision().compute(), "fp8");
  EXPECT_EQ(again.plan.spec().training().micro_batch_tokens(), 99);

  EXPECT_REFUSED(Run("out", {{"training.seed=1", "optimizer.beta1=0.5"}}).status(), "training.seed",
                 "optimizer.beta1", "resume_from");
  Edit("data.jsonl", [](std::string& rows) { rows += "{\"input_ids\": [1, 2]}\n"; });
  EXPECT_REFUSED(Run("out").status(), "data.jsonl");
  EXPECT_EQ(Metrics("out").size(), 3);
}

TEST_F(Resume, ItStaysOnItsHubCommitWhenTheBranchMoves) {
  setenv("HF_HUB_OFFLINE", "1", 1);
  setenv("HF_HUB_CACHE", Path("hub").c_str(), 1);
  const std::string repo = "hub/models--owner--name/";
  const std::string first(40, 'a');
  scratch_.Write(repo + "refs/main", first);
  fs::create_directory(Path(repo + "snapshots"));
  Copy(job_.parent_path(), repo + "snapshots/" + first);
  settings_.emplace_back("model.path=owner/name");
  ASSERT_OK(Run("out", {.stop_at = 2}).status());

  scratch_.Write(repo + "refs/main", std::string(40, 'b'));
  const JobOutcome outcome = Run("out");
  ASSERT_OK(outcome.status());
  EXPECT_EQ(outcome.plan.resumed_step(), 2);
  EXPECT_EQ(outcome.plan.spec().model().revision(), "main");
}

TEST_F(Resume, ADivergingJobKeepsItsGoodCheckpointAndCountsSkipsAcrossARestart) {
  // The first update has a rate of 0, and the second ruins the weights.
  settings_.insert(settings_.end(), {"optimizer.learning_rate=1e30", "training.steps=40",
                                     "checkpoint.every_steps=1"});
  EXPECT_EQ(Run("out").result().failure().code(), v1::ERROR_CODE_DIVERGED);
  EXPECT_THAT(Saved("out"), ElementsAre(1, 2));

  EXPECT_TRUE(Run("split", {.stop_at = 6}).result().stopped());
  EXPECT_THAT(Run("split").result().failure().message(), HasSubstr("steps 3 to 12"));
}

}  // namespace
}  // namespace octet::testing
