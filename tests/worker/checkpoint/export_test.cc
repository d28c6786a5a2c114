#include "worker/checkpoint/export.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "common/json_object.h"
#include "tests/worker/checkpoint/golden_model.h"
#include "worker/checkpoint/model_files.h"
#include "worker/checkpoint/weight_index.h"
#include "worker/models/llama.h"

namespace octet {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

absl::Status Export(const GoldenModel& model, DType dtype, const fs::path& target,
                    int64_t shard_bytes = kExportShardBytes, bool from_scratch = false) {
  const auto all = model.Load(model.folder);
  const auto read = [&](ParameterId id, int64_t offset, std::span<float> values) {
    std::copy_n(all[id].begin() + offset, values.size(), values.begin());
    return absl::OkStatus();
  };
  const PretrainedWeights weights = model.Open(model.folder).value();
  return ExportModel({*ReadModelFiles(model.folder, model.config, from_scratch), model.config,
                      from_scratch ? nullptr : &weights},
                     model.table, dtype, read, target, nullptr, shard_bytes);
}

TEST(ExportModel, WritesTheTensorsThatTransformersWrote) {
  const std::map<std::string, DType> formats = {
      {"llama2", DType::kF16},  {"smollm2", DType::kBF16},
      {"qwen2", DType::kF32},   {"phi3", DType::kBF16},
      {"gpt2", DType::kF32},    {"gpt_oss", DType::kBF16},
      {"gemma3", DType::kBF16}, {"gemma3_multimodal", DType::kBF16}};
  for (const auto& [family, dtype] : formats) {
    const GoldenModel model(family);
    const testing::ScratchFolder scratch;
    ASSERT_OK(Export(model, dtype, scratch.path()));
    ASSERT_OK_AND_ASSIGN(const auto ours, SafetensorsReader::Open(scratch.path() / kWeightsFile));
    ASSERT_OK_AND_ASSIGN(const auto theirs, SafetensorsReader::Open(model.folder / kWeightsFile));
    EXPECT_EQ(ours.tensors().size(), theirs.tensors().size());
    for (const auto& [name, tensor] : theirs.tensors()) {
      const StoredTensor& our = ours.tensors().at(name);
      EXPECT_TRUE(our.dtype == tensor.dtype && our.shape == tensor.shape &&
                  our.bytes == tensor.bytes)
          << family << " " << name;
    }
    EXPECT_EQ(ReadFile(scratch.path() / "generation_config.json").value(),
              ReadFile(model.folder / "generation_config.json").value());
  }
}

TEST(ExportModel, ALargeModelIsShardedWithAnIndex) {
  constexpr int64_t kShardBytes = 25'000;
  const GoldenModel model("llama3");
  const testing::ScratchFolder scratch;
  ASSERT_OK(Export(model, DType::kF32, scratch.path(), kShardBytes));
  EXPECT_EQ(model.Load(scratch.path()), model.Load(model.folder));

  ASSERT_OK_AND_ASSIGN(const json index, ReadJsonObject(scratch.path() / kWeightIndexFile));
  EXPECT_EQ(index["weight_map"].size(), 21);
  for (const auto& [name, file] : index["weight_map"].items()) {
    ASSERT_OK_AND_ASSIGN(const auto shard,
                         SafetensorsReader::Open(scratch.path() / file.get<std::string>()));
    EXPECT_TRUE(shard.tensors().contains(name)) << name;
    int64_t bytes = 0;
    for (const auto& [other, tensor] : shard.tensors()) bytes += std::ssize(tensor.bytes);
    EXPECT_TRUE(bytes <= kShardBytes || shard.tensors().size() == 1) << name;
  }
}

TEST(ExportModel, ConfigKeepsRopeInTheSpellingThatEveryTransformersReads) {
  const std::map<std::string, std::string> cases = {
      {"smollm2", R"({"rope_theta": 100000.0, "rope_scaling": null})"},
      {"llama3", R"({"rope_theta": 500.0, "rope_scaling": {"rope_type": "llama3", "factor": 8.0,
          "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}})"},
  };
  for (const auto& [family, rope] : cases) {
    const GoldenModel model(family);
    const testing::ScratchFolder scratch;
    ASSERT_OK(Export(model, DType::kF32, scratch.path()));
    ASSERT_OK_AND_ASSIGN(json expected, ReadJsonObject(model.folder / "config.json"));
    expected.erase("rope_parameters");
    expected.update(json::parse(rope));
    expected["dtype"] = expected["torch_dtype"] = "float32";
    EXPECT_EQ(ReadJsonObject(scratch.path() / "config.json")->dump(), expected.dump());
  }
}

TEST(ExportModel, LongRopeHasOnlyTheKeysThatTransformers4Allows) {
  const GoldenModel model("phi3");
  const testing::ScratchFolder scratch;
  ASSERT_OK(Export(model, DType::kF32, scratch.path()));
  ASSERT_OK_AND_ASSIGN(const json config, ReadJsonObject(scratch.path() / "config.json"));
  EXPECT_EQ(config["rope_scaling"].size(), 3);
  EXPECT_EQ(config["rope_scaling"]["type"], "longrope");
  ASSERT_OK_AND_ASSIGN(const ModelConfig read, ReadModelConfig(scratch.path() / "config.json"));
  const nn::Rope& rope = read.forward.target<Llama>()->rope;
  EXPECT_EQ(rope.long_frequencies, model.config.forward.target<Llama>()->rope.long_frequencies);
  EXPECT_EQ(rope.short_length, 24);
}

TEST(ExportModel, RopeByLayerTypeAndPartialRopeAreSpelledForTransformers4) {
  for (const auto& [family, keys] : std::map<std::string, std::string>{
           {"gemma3", R"({"rope_theta": 5000.0, "rope_local_base_freq": 50.0,
                          "rope_scaling": {"rope_type": "linear", "factor": 4.0}})"},
           {"phi4", R"({"partial_rotary_factor": 0.67})"}}) {
    const testing::ScratchFolder scratch;
    ASSERT_OK(Export(GoldenModel(family), DType::kF32, scratch.path()));
    ASSERT_OK_AND_ASSIGN(const json config, ReadJsonObject(scratch.path() / "config.json"));
    EXPECT_FALSE(config.contains("rope_parameters"));
    const json expected = json::parse(keys);
    for (const auto& [key, value] : expected.items())
      EXPECT_EQ(config.at(key).dump(), value.dump());
  }
}

TEST(ExportModel, AMultimodalConfigFromScratchGivesItsTextModelAlone) {
  const GoldenModel model("gemma3_multimodal");
  const testing::ScratchFolder scratch;
  ASSERT_OK(Export(model, DType::kF32, scratch.path(), kExportShardBytes, /*from_scratch=*/true));
  ASSERT_OK_AND_ASSIGN(const ModelConfig config, ReadModelConfig(scratch.path() / "config.json"));
  EXPECT_EQ(config.model_type, "gemma3_text");
  ASSERT_OK(PretrainedWeights::Open(scratch.path(), config, Trace(config)->parameters));
}

TEST(ExportModel, StreamsLargeTensorsInBoundedChunksWithoutTheirPadding) {
  GoldenModel model("smollm2");
  model.config.vocab_size = 70'001;
  model.table = Trace(model.config)->parameters;
  const auto value_at = [](int64_t offset) { return static_cast<float>(offset % 251); };
  const auto read = [&](ParameterId /*id*/, int64_t offset, std::span<float> values) {
    EXPECT_LE(std::ssize(values), kExportChunkValues);
    for (float& value : values) value = value_at(offset++);
    return absl::OkStatus();
  };
  int64_t bytes_left = -1;
  const auto progress = [&](const std::string&, int64_t done, int64_t total, const std::string&) {
    bytes_left = total - done;
  };
  const testing::ScratchFolder scratch;
  ASSERT_OK(ExportModel({*ReadModelFiles(model.folder, model.config, true), model.config},
                        model.table, DType::kBF16, read, scratch.path(), progress));
  EXPECT_EQ(bytes_left, 0);
  const std::vector<float> embedding = model.Load(scratch.path())[model.table.embedding];
  for (const int64_t at : {kExportChunkValues - 1, kExportChunkValues, int64_t{70'001} * 64 - 1}) {
    EXPECT_EQ(embedding[at], value_at(at));
  }
}

TEST(ExportModel, AFailedReadIsReported) {
  const GoldenModel model("llama2");
  const testing::ScratchFolder scratch;
  const auto read = [](ParameterId, int64_t, std::span<float>) {
    return absl::InternalError("lost");
  };
  EXPECT_EQ(ExportModel({*ReadModelFiles(model.folder, model.config, true), model.config},
                        model.table, DType::kF32, read, scratch.path(), nullptr),
            absl::InternalError("lost"));
}

}  // namespace
}  // namespace octet
