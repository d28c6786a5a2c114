#include "tests/worker/engine/rig.h"
#include "tests/worker/job/adapter_fixture.h"

namespace octet::testing {
namespace {

using nlohmann::json;

using Experts = Adapters;

TEST_F(Experts, TheBalancingLossAndTheLoadsAreThoseOfTransformersInAnyLayout) {
  for (const std::string family : {"qwen3_moe", "mixtral", "gpt_oss", "qwen3_5_moe"}) {
    UseFamily(family);
    const json expected = ReadJsonObject(job_.parent_path() / "expected.json").value();
    const Course courses[] = {{{"training.micro_batch_tokens=256"}},
                              {{"memory.recompute=full", "sharding.strategy=full_shard"}, "aab"},
                              // One rank has no sample.
                              {{"sharding.strategy=no_shard"}, "aaaaa"}};
    for (const Course& course : courses) {
      const std::string folder = family + course.nodes;
      SCOPED_TRACE(folder);
      ExpectSteps(Run(folder, course), expected);
      const std::vector<json> lines = Metrics(folder);
      for (size_t i = 0; i < lines.size(); ++i) {
        EXPECT_NEAR(lines[i]["balance_loss"], expected["balance_loss"][i], 1e-5);
        EXPECT_EQ(lines[i]["expert_load"].size(), expected["expert_load"][i].size());
        for (const auto& [layer, load] : expected["expert_load"][i].items())
          EXPECT_NEAR(lines[i]["expert_load"].at(layer), load, 1e-12);
      }
    }
  }
}

TEST_F(Experts, ADenseModelReportsNothingOfThem) {
  ASSERT_OK(Run("out").status());
  EXPECT_FALSE(Metrics("out")[0].contains("balance_loss"));
  EXPECT_FALSE(Metrics("out")[0].contains("expert_load"));
  EXPECT_REFUSED(Run("weighted", {{"objective.balance_weight=0.1"}}).status(),
                 "objective.balance_weight", "no experts");
}

TEST_F(Experts, TheBalanceWeightIsTheConfigsFromScratchAndOtherwiseZero) {
  UseFamily("qwen3_moe");
  settings_ = {"training.steps=2", "objective.balance_weight=auto"};
  const auto weight = [](const JobOutcome& outcome) {
    EXPECT_EQ(outcome.status(), absl::OkStatus());
    return outcome.plan.spec().objective().balance_weight();
  };
  EXPECT_EQ(weight(Run("tuned")), 0);
  EXPECT_EQ(weight(Run("new", {{"model.from_scratch=true"}})), 0.001);
  EXPECT_EQ(weight(Run("given", {{"objective.balance_weight=0.25"}, "a", 1})), 0.25);
  // `auto` would go on under another weight.
  EXPECT_REFUSED(Run("given").status(), "objective.balance_weight is 0.25");
}

TEST_F(Experts, DpoRefusesTheBalancingLossAndTrainsWithoutIt) {
  UseFamily("qwen3_moe");
  scratch_.Write("pairs.jsonl", R"({"prompt": "1 < 2?", "chosen": " YES", "rejected": " NO"})");
  settings_ = {"data.train=" + Path("pairs.jsonl").string(), "model.tokenizer=bytes",
               "training.batch_samples=1"};
  EXPECT_REFUSED(Run("weighted").status(), "objective.balance_weight is 0.5", "DPO");
  const JobOutcome outcome = Run("out", {{"objective.balance_weight=0"}});
  ASSERT_OK(outcome.status());
  EXPECT_NEAR(outcome.steps.front().loss(), std::log(2), 1e-6);
  EXPECT_LT(outcome.steps.back().loss(), outcome.steps.front().loss());
}

TEST_F(Experts, AJobResumesBitForBitInFp8AndGoesOnUnderAnotherLayout) {
  UseFamily("qwen3_moe");
  const Settings fp8 = {"precision.compute=fp8", "precision.moments=bf16"};
  ASSERT_OK(Run("whole", {fp8}).status());
  Run("parts", {fp8, "a", 4});
  ASSERT_OK(Run("parts", {fp8}).status());
  ExpectSameRun("parts", "whole");

  ASSERT_OK(Run("exact").status());
  Run("moved", {{"sharding.strategy=full_shard"}, "aab", 4});
  const JobOutcome moved = Run("moved", {{"sharding.strategy=shard_optimizer"}, "aa"});
  EXPECT_EQ(moved.plan.resumed_step(), 4);
  ExpectToContinue(moved, Metrics("exact"));
}

TEST_F(Experts, AdaptersTrainOverQuantizedExpertsAsInPeftAndAlikeInAnyLayout) {
  UseFamily("qwen3_moe");
  settings_.push_back(GivenAdapter());
  const json expected =
      ReadJsonObject(SourcePath("tests/worker/job/quantized/experts/expected.json")).value();
  for (const std::string base : {"int8", "fp8", "nf4"}) {
    SCOPED_TRACE(base);
    const JobOutcome alone = Run(base, {{"adapter.base=" + base}});
    // bitsandbytes has no FP8.
    if (base != "fp8") ExpectSteps(alone, expected.at(base));
    const Settings sharded = {"adapter.base=" + base, "sharding.strategy=full_shard",
                              "memory.offload.weights=host"};
    ExpectToContinue(Run(base + "-sharded", {sharded, "aab"}), Metrics(base));
  }
}

TEST_F(Experts, AQuantizedCheckpointWithPlainExpertsIsRefusedWithTheWayOut) {
  UseFamily("mixtral");
  const std::string copy = CopyWith(job_.parent_path() / "config.json", R"("quantization_config": {
      "quant_method": "bitsandbytes", "load_in_8bit": true, "llm_int8_skip_modules": ["self_attn"]})");
  EXPECT_REFUSED(Run("out", {{"model.path=" + copy, "adapter.rank=2"}}).status(),
                 "experts.0.w1.weight", "does not quantise experts", "adapter.base");
}

TEST(Router, AnIdleExpertsRowHasNoGradientWithoutTheBalancingLoss) {
  const Samples all = Samples::Golden("mixtral");
  const Rig rig(Cpu(), "mixtral", Holding(256), TrainingOptions());
  rig.Step(Samples({all.row(0), all.row(2)}));
  const std::vector<float> gradient =
      rig.Read(rig.engine->gradient(Find(rig.table, "0.block_sparse_moe.gate")));
  const int64_t width = rig.config.hidden_size;
  // The first expert gets every token, and the last none.
  EXPECT_EQ(std::count(gradient.begin(), gradient.begin() + width, 0.0F), 0);
  EXPECT_EQ(std::count(gradient.end() - width, gradient.end(), 0.0F), width);
}

TEST(ExpertFreezing, WhatStillTrainsKeepsItsGradient) {
  const Samples samples = Samples::Golden("qwen3_moe");
  const Rig whole(Cpu(), "qwen3_moe", Holding(256));
  whole.Step(samples);
  const std::vector<std::string> below = {"embed_tokens", "self_attn", "*layernorm"};
  for (const char* frozen : {"experts", "gate", "down_proj"}) {
    for (TrainingOptions options : {TrainingOptions(), TrainingOptions{below}}) {
      options.freeze.emplace_back(frozen);
      options.balance_weight = GoldenOptions("qwen3_moe").balance_weight;
      const Rig part(Cpu(), "qwen3_moe", Holding(256), options);
      part.Step(samples);
      for (ParameterId id = 0; id < std::ssize(part.table.all); ++id) {
        if (!part.table.all[id].trained) continue;
        EXPECT_LT(RelativeDistance(part.Read(part.engine->gradient(id)),
                                   whole.Read(whole.engine->gradient(id))),
                  1e-6)
            << frozen << ", " << part.table.all[id].parts.front().name;
      }
    }
  }
}

TEST(ExpertFreezing, WhatWouldTrainOnlySomeExpertsIsRefused) {
  const ModelConfig config = GoldenConfig("mixtral");
  EXPECT_REFUSED(Trace(config, {{"experts.3"}}), "training.freeze", "experts.3.w1.weight");
  EXPECT_REFUSED(Trace(config, {{"w3"}}), "training.freeze", "experts.0.w3.weight");
  EXPECT_REFUSED(Trace(config, {.adapter = {1, 1, false, 0, {"w1"}}}), "adapter.targets",
                 "k_proj, o_proj, q_proj, v_proj,", "get no adapters");
  for (const char* whole : {"gate", "experts.2.w2"}) {
    EXPECT_REFUSED(Trace(config, {.adapter = {1, 1, false, 0, {"q_proj"}, {whole}}}),
                   "adapter.also_train", "stay frozen");
  }
}

}  // namespace
}  // namespace octet::testing
