// `training.freeze`. The golden families `frozen_half` and `frozen_parts` hold it to PyTorch.

#include "tests/worker/engine/rig.h"

namespace octet::testing {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> FrozenNames(const std::string& family,
                                     const std::vector<std::string>& freeze) {
  const ModelConfig config =
      GoldenConfig(family, R"("num_hidden_layers": 12, "layer_types": null)");
  const Graph graph = Trace(config, {freeze}).value();
  std::vector<std::string> names;
  for (const Parameter& parameter : graph.parameters.all) {
    for (const ParameterPart& part : parameter.parts) {
      if (!parameter.trained) names.push_back(part.name);
    }
  }
  return names;
}

TEST(Freeze, APatternStandsForWholePartsOfAName) {
  EXPECT_THAT(FrozenNames("qwen2", {"layers.1.mlp.up_proj"}),
              ElementsAre("model.layers.1.mlp.up_proj.weight"));
  EXPECT_THAT(FrozenNames("qwen2", {"layers.1?.*.k_proj.bias"}),
              ElementsAre("model.layers.10.self_attn.k_proj.bias",
                          "model.layers.11.self_attn.k_proj.bias"));
  EXPECT_THAT(FrozenNames("qwen2", {"norm"}), ElementsAre("model.norm.weight"));
  EXPECT_THAT(FrozenNames("qwen2", {"lm_head"}), ElementsAre("model.embed_tokens.weight"));
  EXPECT_THAT(FrozenNames("llama2", {"lm_head.weight"}), ElementsAre("lm_head.weight"));
}

TEST(Freeze, AMultimodalCheckpointsOwnNamesMatchToo) {
  const Graph graph = Trace(GoldenConfig("gemma3_multimodal"),
                            {{"vision_tower", "model.language_model.embed_tokens"}})
                          .value();
  EXPECT_EQ(graph.parameters.Count() - graph.parameters.Count(/*only_trained=*/true), 127 * 32);
}

TEST(Freeze, APatternThatMatchesNothingOrAllIsRefused) {
  const ModelConfig config = GoldenConfig("qwen2");
  EXPECT_REFUSED(Trace(config, {{"mlp", "layers.2"}}), "training.freeze", "layers.2",
                 "model.embed_tokens.weight");
  EXPECT_REFUSED(Trace(config, {{"proj"}}), "matches no module");
  EXPECT_REFUSED(Trace(config, {{"model"}}), "nothing would train");
}

TEST(Freeze, AFrozenMatrixTakesTwoBytesAValueAndAFrozenVectorFour) {
  const Graph graph = Trace(GoldenConfig("qwen2"), {{"layers.0"}}).value();
  const Layout layout = Holding(16, Bf16());
  const auto bytes = [&](const ParameterTable& table) { return StateBytesOf(table, layout); };
  // Trained, they take a master, a working copy, a gradient and two moments, and a vector no copy.
  const int64_t matrices = 64 * (128 + 64 + 128 + 64);
  const int64_t vectors = 64 + 128 + 64;
  EXPECT_EQ(bytes(Trace(GoldenConfig("qwen2"))->parameters) - bytes(graph.parameters),
            (18 - 2) * matrices + (16 - 4) * vectors);
}

TEST_P(OnDevice, FreezingChangesNoOtherGradientAndNoFrozenWeight) {
  const std::vector<std::string> freeze = {"embed_tokens", "layers.0", "layers.2.mlp.down_proj",
                                           "layers.3.self_attn", "layers.4.input_layernorm"};
  Precision current = Fp8(false);
  Precision bf16 = Bf16();
  // Frozen matrices are stored in BF16.
  current.weights = bf16.weights = DType::kBF16;
  for (const char* family : {"qwen2", "gemma3"}) {
    for (const Precision& precision : {bf16, current}) {
      const Rig whole(backend(), Deep(family), Small(precision));
      const Rig rig(backend(), Deep(family), Small(precision), {.optimizer = {.weight_decay = 0.5}},
                    {freeze});
      // The second step uses the scales that the first left.
      for (int step = 0; step < 2; ++step)
        EXPECT_EQ(rig.Step(Uneven()).loss, whole.Step(Uneven()).loss);
      for (ParameterId id = 0; id < std::ssize(rig.table.all); ++id) {
        if (!rig.table.all[id].trained) continue;
        EXPECT_TRUE(rig.Read(rig.engine->gradient(id)) == whole.Read(whole.engine->gradient(id)))
            << rig.table.all[id].parts.front().name;
      }
      EXPECT_FALSE(rig.Step(Uneven(), 0.1).skipped);
      for (ParameterId id = 0; id < std::ssize(rig.table.all); ++id) {
        EXPECT_EQ(rig.Read(rig.engine->weight(id)) == whole.Read(whole.engine->weight(id)),
                  !rig.table.all[id].trained);
      }
    }
  }
}

TEST(Freeze, AFrozenWeightThatIsNotFiniteSkipsEveryStep) {
  const Rig rig(Cpu(), Deep("qwen2"), Small(Fp8()), {}, {{"layers.1"}});
  const ParameterId id = Find(rig.table, "layers.1.mlp.down_proj");
  std::vector<float> values = rig.Read(rig.engine->weight(id));
  values[5] = INFINITY;
  rig.Write(id, values);
  for (int step = 0; step < 3; ++step) EXPECT_TRUE(rig.Step(Uneven(), 1e-3).skipped);
}

}  // namespace
}  // namespace octet::testing
