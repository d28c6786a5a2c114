// Quantised bases, held to the checkpoints and values in quantized/ that bitsandbytes made.

#include "tests/worker/job/adapter_fixture.h"
#include "worker/checkpoint/quantize.h"
#include "worker/distributed/placement.h"

namespace octet::testing {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

fs::path Folder(const std::string& name) { return SourcePath("tests/worker/job/quantized") / name; }

json Expected(const std::string& name) {
  return ReadJsonObject(Folder(name) / "expected.json").value();
}

class QuantizedBase : public Adapters {
 protected:
  QuantizedBase() {
    job_ = Folder("job.yaml");
    settings_ = {"training.micro_batch_tokens=64"};
  }

  static std::string Model(const std::string& name) {
    return "model.path=" + Folder(name).string();
  }
};

TEST_F(QuantizedBase, ACheckpointsValuesAreThoseThatItsWriterDequantizes) {
  for (const char* name : {"nf4", "nf4_nested", "int8", "fp8"}) {
    SCOPED_TRACE(name);
    // One value that is off by its last bit would show.
    ExpectWeights(Folder(name), Expected(name)["dequantized"], 1e-12);
  }
}

TEST_F(QuantizedBase, OurCodesAndScalesAreBitsandbytes) {
  for (const char* name : {"nf4", "int8"}) {
    const ModelConfig plain = ReadModelConfig(Folder("bf16") / "config.json").value();
    const ModelConfig config = ReadModelConfig(Folder(name) / "config.json").value();
    const ParameterTable table =
        Trace(config, {.adapter = {1, 1, false, 0, {"q_proj"}}})->parameters;
    const auto source = PretrainedWeights::Open(Folder("bf16"), plain, table).value();
    const auto theirs = PretrainedWeights::Open(Folder(name), config, table).value();
    const Placements placements(table, {.base = config.quantization.format}, {}, {}, 0);
    int compared = 0;
    for (size_t id = 0; id < table.all.size(); ++id) {
      const QuantizedMatrix& form = placements.all[id].quantized;
      if (!form) continue;
      const ReadPart read = std::bind_front(&PretrainedWeights::Read, &source);
      EXPECT_TRUE(std::ranges::equal(QuantizeParameter(form, table.all[id], read).bytes(),
                                     CopyQuantized(form, table.all[id], theirs).bytes()))
          << name << " " << table.all[id].role;
      ++compared;
    }
    EXPECT_EQ(compared, 4);
  }
}

TEST_F(QuantizedBase, AQuantizedCheckpointTrainsAsPeftDoesOverItsValues) {
  for (const std::string name : {"nf4", "nf4_nested", "int8", "fp8"}) {
    SCOPED_TRACE(name);
    const json expected = Expected(name);
    const JobOutcome alone = Run(name, {{Model(name)}});
    ExpectSteps(alone, expected);
    ExpectAdapter(name, expected);
    EXPECT_TRUE(name.starts_with(alone.plan.spec().adapter().base()));
    const Course sharded = {{Model(name), "sharding.strategy=full_shard", "adapter.merge=true"},
                            "aab"};
    ExpectSteps(Run(name + "-merged", sharded), expected);
    ExpectWeights(Path(name + "-merged/model"), expected["merged"], 1e-4);
  }
}

TEST_F(QuantizedBase, ABaseThatIsQuantizedAsItLoadsTrainsAlikeUnderEachStrategy) {
  for (const std::string base : {"nf4", "int8"}) {
    ExpectSteps(Run(base, {{"adapter.base=" + base}}), Expected(base));
    for (const std::string strategy : {"shard_grad_op", "hybrid_shard"}) {
      const Settings settings = {"adapter.base=" + base, "sharding.strategy=" + strategy,
                                 "memory.offload.weights=host"};
      ExpectSteps(Run(base + strategy, {settings, "aabb"}), Expected(base));
    }
  }
}

TEST_F(QuantizedBase, EachComputeFormatTrainsOverEachBaseOnSeveralRanks) {
  settings_.insert(settings_.end(), {"training.steps=3", "sharding.strategy=full_shard"});
  for (const std::string base : {"auto", "fp8", "nf4"}) {
    ASSERT_OK(Run(base, {{"adapter.base=" + base}}).status());
    for (const std::string compute : {"bf16", "fp16", "fp8"}) {
      SCOPED_TRACE(::testing::Message() << compute << " over " << base);
      const Course course = {{"adapter.base=" + base, "precision.compute=" + compute,
                              "precision.loss_scale.initial=128"},
                             "aa"};
      // A hundredth of the loss, as for whole models.
      ExpectToContinue(Run(base + compute, course), Metrics(base), 0.04);
    }
  }
}

TEST_F(QuantizedBase, ACheckpointOfFormatVersion3TrainsOnAsItDid) {
  const fs::path fixture = SourcePath("tests/worker/job/format_3");
  job_ = fixture / "job.yaml";
  settings_ = {From(fixture / "step-4")};
  const JobOutcome outcome = Run("out");
  EXPECT_EQ(outcome.plan.resumed_step(), 4);
  ExpectToContinue(outcome, Metrics(fixture));
}

TEST_F(QuantizedBase, WhatCannotBeLoadedAsItIsIsRefusedByName) {
  const auto ran = [&](const std::string& name, const std::string& keys) {
    const std::string copy =
        CopyWith(Folder(name) / "config.json", R"("quantization_config": )" + keys);
    return Run("out", {{"model.path=" + copy}}).status();
  };
  EXPECT_REFUSED(ran("nf4", R"({"quant_method": "gptq"})"), "quant_method", "gptq", "nf4");
  EXPECT_REFUSED(ran("nf4", R"({"bnb_4bit_quant_type": null})"), "bnb_4bit_quant_type", "fp4");
  EXPECT_REFUSED(ran("nf4", "null"), "q_proj.weight is U8");
  EXPECT_REFUSED(ran("nf4_nested", R"({"llm_int8_skip_modules": null})"), "k_proj", "no scales");
  EXPECT_REFUSED(ran("fp8", R"({"weight_block_size": [8, 8]})"), "weight_scale_inv", "[3, 5]");
  EXPECT_REFUSED(ran("fp8", R"({"weight_block_size": [0, 8]})"), "weight_block_size");
  EXPECT_REFUSED(Run("out", {{Model("nf4"), "adapter="}}).status(), "only adapters");
  EXPECT_REFUSED(Run("out", {{Model("nf4"), "adapter.base=int8"}}).status(), "already quantised");
}

}  // namespace
}  // namespace octet::testing
