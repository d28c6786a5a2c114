#include "worker/checkpoint/pretrained.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/json_object.h"
#include "tests/worker/checkpoint/golden_model.h"
#include "worker/checkpoint/export.h"
#include "worker/checkpoint/safetensors_writer.h"
#include "worker/checkpoint/weight_index.h"

namespace octet {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

// A golden checkpoint whose tensors a test changes before it opens a copy.
class Edited : public GoldenModel {
 public:
  explicit Edited(const std::string& family)
      : GoldenModel(family), file_(SafetensorsReader::Open(folder / kWeightsFile).value()) {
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
  for (const std::string& family : testing::Families()) {
    const GoldenModel model(family);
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

TEST(PretrainedWeights, ReadsMxfp4ExpertsAsTransformersDequantizesThem) {
  const fs::path folder = testing::SourcePath("tests/worker/checkpoint/mxfp4");
  ASSERT_OK(ReadModelConfig(folder / "config.json"));
  const GoldenModel model("gpt_oss");
  const auto all = model.Load(folder);
  json expected = ReadJsonObject(folder / "expected.json").value();
  for (size_t id = 0; id < all.size(); ++id) {
    if (!model.table.all[id].of_experts) continue;
    const std::string& name = model.table.all[id].parts.front().name;
    double along_wave = 0;
    for (size_t i = 0; i < all[id].size(); ++i) along_wave += all[id][i] * std::cos(i);
    EXPECT_NEAR(along_wave, expected.at(name)[1].get<double>(), 1e-9) << name;
    expected.erase(name);
  }
  EXPECT_TRUE(expected.empty());

  ModelConfig wider = model.config;
  wider.intermediate_size = 64;
  EXPECT_REFUSED(PretrainedWeights::Open(folder, wider, Trace(wider)->parameters),
                 "gate_up_proj_scales", "[5, 128, 1]");
}

TEST(PretrainedWeights, FusedExpertsLoadAndAreExportedAsTheyCame) {
  Edited model("qwen3_5_moe");
  const std::string module = "model.layers.1.mlp.experts.";
  std::string bytes;
  for (int expert = 0; expert < 5; ++expert) {
    for (const char* projection : {".gate_proj.weight", ".up_proj.weight"})
      bytes += model.tensors.extract(module + std::to_string(expert) + projection).mapped().bytes;
  }
  StoredTensor& fused = model.tensors[module + "gate_up_proj"] = model.tensors.at(kHead);
  fused.shape = {5, 24, 32};
  fused.bytes = bytes;
  const fs::path& folder = model.Save();
  const auto all = model.Load(folder);
  EXPECT_EQ(all, model.Load(model.folder));

  const auto read = [&](ParameterId id, int64_t offset, std::span<float> values) {
    std::copy_n(all[id].begin() + offset, values.size(), values.begin());
    return absl::OkStatus();
  };
  const PretrainedWeights weights = model.Open(folder).value();
  const testing::ScratchFolder target;
  ASSERT_OK(ExportModel({{}, model.config, &weights}, model.table, DType::kBF16, read,
                        target.path(), nullptr));
  ASSERT_OK_AND_ASSIGN(const auto ours, SafetensorsReader::Open(target.path() / kWeightsFile));
  EXPECT_EQ(ours.tensors().size(), model.tensors.size());
  EXPECT_EQ(ours.tensors().at(module + "gate_up_proj").shape, fused.shape);
  EXPECT_EQ(ours.tensors().at(module + "gate_up_proj").bytes, bytes);

  fused.shape = {5, 32, 24};
  EXPECT_REFUSED(model.Open(model.Save()), "gate_up_proj", "[5, 24, 32]");
}

TEST(PretrainedWeights, MixtralsFusedExpertsAreRefusedWithTheWayToPartThem) {
  Edited model("mixtral");
  model.tensors["model.layers.0.mlp.experts.gate_up_proj"] = model.tensors[kHead];
  EXPECT_REFUSED(PretrainedWeights::Open(model.Save(), model.config, model.table),
                 "experts.gate_up_proj", "save_pretrained");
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
    GoldenModel model(family);
    const auto before = model.Load(model.folder);
    const int64_t rows = model.config.vocab_size;
    const int64_t cols = model.config.hidden_size;
    ASSERT_OK(GrowVocabulary(rows + 2, model.config));
    model.table = Trace(model.config)->parameters;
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
  EXPECT_REFUSED(PretrainedWeights::Open(model.folder, tied, Trace(tied)->parameters), kHead,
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
  const GoldenModel model("llama2");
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

}  // namespace
}  // namespace octet
