#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/json_object.h"
#include "tests/testing/fixtures.h"
#include "worker/checkpoint/export.h"
#include "worker/checkpoint/pretrained.h"
#include "worker/checkpoint/safetensors_writer.h"
#include "worker/checkpoint/weight_index.h"

namespace octet {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

struct Golden {
  explicit Golden(const std::string& family)
      : folder(testing::SourcePath("tests/golden") / family),
        config(ReadModelConfig(folder / "config.json").value()),
        table(config) {}

  absl::StatusOr<PretrainedWeights> Open(const fs::path& other) const {
    return PretrainedWeights::Open(other, config, table);
  }

  // Each parameter as the engine holds it.
  std::vector<std::vector<float>> Load(const fs::path& other) const {
    const PretrainedWeights weights = Open(other).value();
    std::vector<std::vector<float>> all;
    for (const Parameter& parameter : table.all) {
      const std::span<float> values = all.emplace_back(parameter.size());
      for (const ParameterPart& part : parameter.parts) {
        weights.Read(part, 0, values.subspan(part.offset, 5));
        weights.Read(part, 5, values.subspan(part.offset + 5, part.size() - 5));
      }
    }
    return all;
  }

  absl::Status Export(DType dtype, const fs::path& target, int64_t shard_bytes) const {
    const auto all = Load(folder);
    const auto read = [&](ParameterId id, int64_t offset, std::span<float> values) {
      std::copy_n(all[id].begin() + offset, values.size(), values.begin());
      return absl::OkStatus();
    };
    return ExportModel(folder, table, dtype, read, target, nullptr, shard_bytes);
  }

  fs::path folder;
  ModelConfig config;
  ParameterTable table;
};

// A golden checkpoint whose tensors a test changes before it opens a copy.
class Edited : public Golden {
 public:
  explicit Edited(const std::string& family)
      : Golden(family), file_(SafetensorsReader::Open(folder / kWeightsFile).value()) {
    tensors = file_.tensors();
  }

  const fs::path& Save() const {
    std::vector<TensorDeclaration> declarations;
    std::string bytes;
    for (const auto& [name, tensor] : tensors) {
      declarations.push_back({name, tensor.dtype.value_or(DType::kF32), tensor.shape});
      bytes += tensor.bytes;
    }
    const fs::path path = scratch_.path() / kWeightsFile;
    fs::remove(path);
    EXPECT_TRUE(SafetensorsWriter::Create(path, declarations)->Append(bytes).ok());
    return scratch_.path();
  }

  std::map<std::string, StoredTensor> tensors;

 private:
  SafetensorsReader file_;
  testing::ScratchFolder scratch_;
};

TEST(PretrainedWeights, ReadsWhatTransformersWroteInEachFormat) {
  for (const std::string& family : testing::kFamilies) {
    const Golden model(family);
    const auto all = model.Load(model.folder);
    const json norms = ReadJsonObject(model.folder / "expected.json")->at("initial_weight_norms");
    for (size_t id = 0; id < all.size(); ++id) {
      for (const ParameterPart& part : model.table.all[id].parts) {
        double squares = 0;
        for (const double value : std::span(all[id]).subspan(part.offset, part.size())) {
          squares += value * value;
        }
        EXPECT_NEAR(std::sqrt(squares), norms.at(part.name).get<double>(), 1e-9) << part.name;
      }
    }
  }
}

TEST(PretrainedWeights, ATiedMatrixLoadsUnderEitherNameOrBoth) {
  Edited model("smollm2");
  const auto expected = model.Load(model.folder);
  model.tensors[kHead] = model.tensors[kEmbedding];
  EXPECT_EQ(model.Load(model.Save()), expected);

  const std::vector<float>& values = expected[model.table.embedding];
  model.tensors[kHead].dtype = DType::kF32;
  model.tensors[kHead].bytes = {reinterpret_cast<const char*>(values.data()),
                                model.tensors[kEmbedding].bytes.size() * 2};
  EXPECT_EQ(model.Load(model.Save()), expected);

  model.tensors.erase(kEmbedding);
  EXPECT_EQ(model.Load(model.Save()), expected);
}

TEST(PretrainedWeights, Gpt2LoadsWithoutItsPrefixAndWithItsMasks) {
  Edited model("gpt2");
  for (const auto& [name, tensor] : std::exchange(model.tensors, {})) {
    model.tensors[name.substr(name.find('.') + 1)] = tensor;
  }
  model.tensors["h.0.attn.bias"] = model.tensors["h.0.attn.masked_bias"] =
      model.tensors.at("wpe.weight");
  model.tensors[kHead] = model.tensors.at("wte.weight");
  EXPECT_EQ(model.Load(model.Save()), model.Load(model.folder));
}

TEST(PretrainedWeights, AddedRowsStartAtTheMeanOfTheOthers) {
  for (const char* family : {"llama2", "gpt2"}) {
    Golden model(family);
    const auto before = model.Load(model.folder);
    const int64_t rows = model.config.vocab_size;
    const int64_t cols = model.config.hidden_size;
    ASSERT_OK(GrowVocabulary(rows + 2, model.config));
    model.table = ParameterTable(model.config);
    const auto after = model.Load(model.folder);
    for (const ParameterId id : {model.table.embedding, model.table.head}) {
      std::vector<float> expected = before[id];
      for (int64_t i = 0; i < rows * cols; ++i) {
        for (const int64_t row : {rows, rows + 1})
          expected[row * cols + i % cols] += expected[i] / rows;
      }
      EXPECT_THAT(after[id], ::testing::Pointwise(::testing::FloatNear(1e-6), expected));
    }
  }
}

TEST(PretrainedWeights, AHeadThatContradictsTheConfigIsRefused) {
  Edited model("llama2");
  ModelConfig tied = model.config;
  tied.tied_embeddings = true;
  EXPECT_REFUSED(PretrainedWeights::Open(model.folder, tied, ParameterTable(tied)), kHead,
                 "differs", "tie_word_embeddings");
  model.tensors.erase(kHead);
  EXPECT_REFUSED(model.Open(model.Save()), kWeightsFile, kHead, "missing", "tie_word_embeddings");
}

TEST(PretrainedWeights, EveryTensorMustFitTheConfig) {
  Edited model("mistral");
  const std::string name = "model.layers.1.mlp.down_proj.weight";
  const StoredTensor original = model.tensors[name];
  model.tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = original;
  ASSERT_OK(model.Open(model.Save()));

  model.tensors[name].shape = {48, 32};
  EXPECT_REFUSED(model.Open(model.Save()), kWeightsFile, name, "[48, 32]", "[32, 48]");
  model.tensors[name] = original;
  model.tensors[name].dtype = DType::kI32;
  EXPECT_REFUSED(model.Open(model.Save()), name, "I32");
  model.tensors.erase(name);
  EXPECT_REFUSED(model.Open(model.Save()), name, "missing");
  model.tensors[name] = model.tensors["model.layers.2.mlp.down_proj.weight"] = original;
  EXPECT_REFUSED(model.Open(model.Save()), "model.layers.2.mlp.down_proj.weight", "no place");
}

TEST(PretrainedWeights, AFolderWithoutUsableWeightsSaysWhatToDo) {
  const Golden model("llama2");
  const testing::ScratchFolder scratch;
  EXPECT_REFUSED(model.Open(scratch.path()), scratch.path(), "from_scratch");
  scratch.Write("pytorch_model.bin", "");
  EXPECT_REFUSED(model.Open(scratch.path()), "pytorch_model.bin", "save_pretrained");
  scratch.Write(kWeightIndexFile, "{}");
  EXPECT_REFUSED(model.Open(scratch.path()), kWeightIndexFile, "weight_map");
  scratch.Write(kWeightIndexFile, R"({"weight_map": {"a": "../one"}})");
  EXPECT_REFUSED(model.Open(scratch.path()), "../one", "beside the index");
  scratch.Write(kWeightIndexFile, R"({"weight_map": {"a": "one", "b": "two"}})");
  fs::copy(model.folder / kWeightsFile, scratch.path() / "one");
  EXPECT_REFUSED(model.Open(scratch.path()), "/two", "No such file");
  fs::copy(model.folder / kWeightsFile, scratch.path() / "two");
  EXPECT_REFUSED(model.Open(scratch.path()), "/two", "also in", "/one");
}

TEST(ExportModel, WritesTheTensorsThatTransformersWrote) {
  const std::map<std::string, DType> formats = {{"llama2", DType::kF16},
                                                {"smollm2", DType::kBF16},
                                                {"qwen2", DType::kF32},
                                                {"phi3", DType::kBF16},
                                                {"gpt2", DType::kF32}};
  for (const auto& [family, dtype] : formats) {
    const Golden model(family);
    const testing::ScratchFolder scratch;
    ASSERT_OK(model.Export(dtype, scratch.path(), kExportShardBytes));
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
  const Golden model("llama3");
  const testing::ScratchFolder scratch;
  ASSERT_OK(model.Export(DType::kF32, scratch.path(), kShardBytes));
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
    const Golden model(family);
    const testing::ScratchFolder scratch;
    ASSERT_OK(model.Export(DType::kF32, scratch.path(), kExportShardBytes));
    ASSERT_OK_AND_ASSIGN(json expected, ReadJsonObject(model.folder / "config.json"));
    expected.erase("rope_parameters");
    expected.update(json::parse(rope));
    expected["dtype"] = expected["torch_dtype"] = "float32";
    EXPECT_EQ(ReadJsonObject(scratch.path() / "config.json")->dump(), expected.dump());
  }
}

TEST(ExportModel, LongRopeHasOnlyTheKeysThatTransformers4Allows) {
  const Golden model("phi3");
  const testing::ScratchFolder scratch;
  ASSERT_OK(model.Export(DType::kF32, scratch.path(), kExportShardBytes));
  ASSERT_OK_AND_ASSIGN(const json config, ReadJsonObject(scratch.path() / "config.json"));
  EXPECT_EQ(config["rope_scaling"].size(), 3);
  EXPECT_EQ(config["rope_scaling"]["type"], "longrope");
  ASSERT_OK_AND_ASSIGN(const ModelConfig read, ReadModelConfig(scratch.path() / "config.json"));
  EXPECT_EQ(read.long_rope_frequencies, model.config.long_rope_frequencies);
  EXPECT_EQ(read.short_rope_length, 24);
}

TEST(ExportModel, StreamsLargeTensorsInBoundedChunksWithoutTheirPadding) {
  Golden model("smollm2");
  model.config.vocab_size = 70'001;
  model.table = ParameterTable(model.config);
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
  ASSERT_OK(ExportModel(model.folder, model.table, DType::kBF16, read, scratch.path(), progress));
  EXPECT_EQ(bytes_left, 0);
  const std::vector<float> embedding = model.Load(scratch.path())[model.table.embedding];
  for (const int64_t at : {kExportChunkValues - 1, kExportChunkValues, int64_t{70'001} * 64 - 1}) {
    EXPECT_EQ(embedding[at], value_at(at));
  }
}

TEST(ExportModel, AFailedReadIsReported) {
  const Golden model("llama2");
  const testing::ScratchFolder scratch;
  const auto read = [](ParameterId, int64_t, std::span<float>) {
    return absl::InternalError("lost");
  };
  EXPECT_EQ(ExportModel(model.folder, model.table, DType::kF32, read, scratch.path(), nullptr),
            absl::InternalError("lost"));
}

}  // namespace
}  // namespace octet
