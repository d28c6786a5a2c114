#include "worker/parallel/model_part.h"

#include "tests/worker/engine/rig.h"
#include "worker/distributed/mesh_place.h"

namespace octet::testing {
namespace {

using ::testing::ElementsAre;

TEST(Slice, ItsRunsAreItsRowsAndColumnsOfTheWhole) {
  const Slice slice = {{{1, 2}, {5, 1}}, {{0, 1}, {2, 2}}, /*whole_width=*/10, /*height=*/4};
  std::vector<int64_t> positions;
  slice.ForEachRun(1, 100, [&](int64_t own, int64_t whole, int64_t count) {
    EXPECT_EQ(own, 1 + std::ssize(positions));
    EXPECT_EQ(slice.ValuesBefore(whole), own);
    while (count-- > 0) positions.push_back(whole++);
  });
  EXPECT_THAT(positions, ElementsAre(12, 13, 20, 22, 23, 50, 52, 53));
  EXPECT_EQ(slice.ValuesBefore(31), 6);
}

std::vector<Slice> SlicesOf(const std::string& name, const std::string& changes, int tensor) {
  const Graph graph = Trace(GoldenConfig("mistral", changes)).value();
  return SplitModel(graph, {.tensor = tensor})->splits[Find(graph.parameters, name)].slices;
}

TEST(SplitModel, QueriesKeysAndValuesAreSplitByOutputsAndTheProjectionAfterThemByInputs) {
  // Heads of 16: six for queries, then three for keys and three for values.
  const std::string heads = R"("num_attention_heads": 6, "num_key_value_heads": 3)";
  const std::vector<Slice> qkv = SlicesOf("q_proj", heads, 2);
  EXPECT_EQ(qkv[0].rows, (Ranges{{0, 64}, {96, 32}, {144, 32}}));
  EXPECT_EQ(qkv[1].rows, (Ranges{{64, 32}, {128, 16}, {176, 16}}));
  EXPECT_EQ(SlicesOf("o_proj", heads, 2)[1].cols, (Ranges{{64, 32}}));
  // Two ranks need the last key head, and each computes half of it.
  EXPECT_EQ(SlicesOf("q_proj", heads, 4)[3].rows, (Ranges{{80, 16}, {136, 8}, {184, 8}}));
  EXPECT_EQ(SlicesOf("lm_head", heads, 2)[1].rows, (Ranges{{52, 51}}));
  EXPECT_TRUE(SlicesOf("input_layernorm", heads, 2).empty());
}

TEST(SplitModel, AStageWithACostlyHeadGetsFewerLayers) {
  // A layer has 32 x (128 + 64 + 3 x 48) values, and the head as many as four of them.
  const auto layers_of_last_stage = [](int vocab_size) {
    const Graph graph = Trace(GoldenConfig("mistral", R"("num_hidden_layers": 8, "vocab_size": )" +
                                                          std::to_string(vocab_size)))
                            .value();
    const ModelPart part = SplitModel(graph, {.pipeline = 2}).value();
    int layers = 0;
    for (size_t id = 0; id < part.stages.size(); ++id)
      layers += graph.parameters.all[id].role == "qkv" && part.stages[id] == std::vector{1} ? 1 : 0;
    return layers;
  };
  EXPECT_EQ(layers_of_last_stage(8), 4);
  EXPECT_EQ(layers_of_last_stage(4 * 336), 2);
}

TEST(SplitModel, WhatCannotBeSplitIsRefusedByName) {
  const auto split = [](const std::string& family, const Parallelism& parallelism) {
    return SplitModel(Trace(GoldenConfig(family)).value(), parallelism).status();
  };
  EXPECT_REFUSED(split("llama3", {.tensor = 5}), "sharding.tensor is 5", "4 attention heads");
  EXPECT_REFUSED(split("llama3", {.context = 5}), "sharding.context is 5", "4 attention heads");
  EXPECT_REFUSED(split("gemma3", {.tensor = 2, .context = 2}), "sharding.tensor",
                 "sharding.context");
  EXPECT_REFUSED(split("llama3", {.pipeline = 3}), "sharding.pipeline is 3", "2 layers");
  EXPECT_REFUSED(split("gemma3", {.pipeline = 2, .chunks = 2}), "pipeline_chunks 2", "3 layers");
  EXPECT_REFUSED(split("llama3", {.expert = 2}), "sharding.expert is 2", "no experts");
  EXPECT_REFUSED(split("mixtral", {.expert = 6}), "sharding.expert is 6", "5 experts");
}

TEST(MeshPlace, TensorGroupsAreNeighboursAndStagesAreFarthestApart) {
  using enum Dimension;
  const MeshPlace place({4, 4}, {.tensor = 2, .context = 2, .pipeline = 2}, 13);
  EXPECT_THAT(place.RanksOf(kTensor), ElementsAre(12, 13));
  EXPECT_THAT(place.RanksOf(kContext), ElementsAre(13, 15));
  EXPECT_THAT(place.RanksOf(kData), ElementsAre(9, 13));
  EXPECT_THAT(place.RanksOf(kPipeline), ElementsAre(5, 13));
  EXPECT_FALSE(place.SpansNodes(kContext));
  EXPECT_TRUE(place.SpansNodes(kData));
}

}  // namespace
}  // namespace octet::testing
