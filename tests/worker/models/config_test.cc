#include "worker/models/config.h"

#include <nlohmann/json.hpp>

#include "common/json_object.h"
#include "kernels/ops/attention.h"
#include "tests/testing/fixtures.h"
#include "worker/models/llama.h"
#include "worker/models/trace.h"

namespace octet {
namespace {

using nlohmann::json;
using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pointwise;

absl::StatusOr<ModelConfig> ReadText(const std::string& text) {
  const testing::ScratchFolder scratch;
  return ReadModelConfig(scratch.Write("config.json", text));
}

// A small Llama with heads of 4 values, and `changes` written over it.
absl::StatusOr<ModelConfig> ReadWith(const std::string& changes) {
  json config = json::parse(R"({"model_type": "llama", "vocab_size": 100, "hidden_size": 128,
      "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 32})");
  config.update(json::parse("{" + changes + "}"));
  return ReadText(config.dump());
}

// The published GPT-2, and `changes` written over it.
absl::StatusOr<ModelConfig> ReadGpt2(const std::string& changes) {
  json config = json::parse(R"({"model_type": "gpt2", "vocab_size": 50257, "n_embd": 768,
      "n_layer": 12, "n_head": 12})");
  config.update(json::parse("{" + changes + "}"));
  return ReadText(config.dump());
}

const std::vector<float>& FrequenciesOf(const ModelConfig& config) {
  return config.forward.target<Llama>()->rope.frequencies;
}

std::vector<ops::AttentionSettings> AttentionOf(const ModelConfig& config) {
  const Graph graph = Trace(config).value();
  std::vector<ops::AttentionSettings> layers;
  for (const Node& node : graph.forward.nodes) {
    if (const auto* op = node.op.As<ops::Attention>()) layers.push_back(op->settings);
  }
  return layers;
}

std::vector<int> WindowsOf(const ModelConfig& config) {
  std::vector<int> windows;
  for (const ops::AttentionSettings& layer : AttentionOf(config)) windows.push_back(layer.window);
  return windows;
}

TEST(ModelConfig, Gpt2HasItsKnownSizeAndAnnouncesItsDropout) {
  ASSERT_OK_AND_ASSIGN(const ModelConfig config, ReadGpt2(R"("embd_pdrop": 0)"));
  EXPECT_EQ(Trace(config)->parameters.Count(), 124'439'808);
  EXPECT_THAT(config.eos_token_ids, ElementsAre(50256));
  EXPECT_THAT(config.notices,
              ElementsAre(HasSubstr("attn_pdrop of 0.1"), HasSubstr("resid_pdrop")));
}

TEST(ModelConfig, AVocabularyGrowsWithANoticeAndNeverShrinks) {
  ASSERT_OK_AND_ASSIGN(ModelConfig config, ReadWith(""));
  for (const int64_t ids : {60, 100}) ASSERT_OK(GrowVocabulary(ids, config));
  EXPECT_EQ(config.vocab_size, 100);
  EXPECT_THAT(config.notices, IsEmpty());
  ASSERT_OK(GrowVocabulary(103, config));
  EXPECT_EQ(config.vocab_size, 103);
  EXPECT_THAT(config.notices, ElementsAre(HasSubstr("from 100 to 103")));
  EXPECT_REFUSED(GrowVocabulary(INT32_MAX, config), "2147483646");
}

TEST(ModelConfig, MatchesTransformersForEveryFamily) {
  for (const std::string& family : testing::Families()) {
    SCOPED_TRACE(family);
    const auto folder = testing::SourcePath("tests/golden") / family;
    ASSERT_OK_AND_ASSIGN(const ModelConfig config, ReadModelConfig(folder / "config.json"));
    ASSERT_OK_AND_ASSIGN(const json expected, ReadJsonObject(folder / "expected.json"));
    EXPECT_EQ(Trace(config)->parameters.Count(), expected["parameters"].get<int64_t>());
    // Any other forward pass keeps its RoPE to itself, and is held to transformers by its logits.
    if (config.forward.target<Llama>() == nullptr) continue;
    EXPECT_THAT(FrequenciesOf(config),
                Pointwise(FloatEq(), expected["rope_frequencies"].get<std::vector<float>>()));
  }
}

TEST(ModelConfig, PublishedModelsHaveTheirKnownSizes) {
  const auto models = testing::TestDataPath("models");
  if (!models) GTEST_SKIP() << "OCTET_TEST_DATA is not set";
  const std::map<std::string, int64_t> counts = {
      {"qwen2.5-1.5b", 1'543'714'304},  {"mistral-7b", 7'241'732'096},
      {"llama-3.1-8b", 8'030'261'248},  {"phi-3-mini-128k", 3'821'079'552},
      {"qwen3-0.6b", 596'049'920},      {"smollm2-135m", 134'515'008},
      {"gemma-3-1b", 999'885'952},      {"gemma-3-27b", 27'009'346'304},
      {"phi-4-mini", 3'836'021'760},    {"gpt-oss-20b", 20'914'757'184},
      {"qwen3.5-9b", 8'953'803'264},    {"qwen3.5-35b-a3b", 34'660'610'688},
      {"mixtral-8x7b", 46'702'792'704}, {"qwen3-30b-a3b", 30'532'122'624}};
  std::map<std::string, int> windows = {{"mistral-7b", 4096},        {"gpt-oss-20b", 128},
                                        {"phi-3-mini-128k", 262144}, {"phi-4-mini", 262144},
                                        {"gemma-3-1b", 512},         {"gemma-3-27b", 1024}};
  for (const auto& [name, count] : counts) {
    ASSERT_OK_AND_ASSIGN(const ModelConfig config, ReadModelConfig(*models / name / "config.json"));
    EXPECT_EQ(Trace(config)->parameters.Count(), count) << name;
    EXPECT_EQ(WindowsOf(config).front(), windows[name]) << name;
    EXPECT_THAT(config.notices, IsEmpty()) << name;
    if (name == "smollm2-135m") {
      // Half-way through the head, the frequency is the base to the power of -1/2.
      EXPECT_FLOAT_EQ(FrequenciesOf(config)[16], 1 / std::sqrt(100'000.0F));
    }
  }
}

TEST(ModelConfig, ExpertsAreInTheLayersThatTheConfigNames) {
  const auto layers = [](const std::string& keys) {
    const std::string base = R"("model_type": "qwen3_moe", "num_hidden_layers": 6, )";
    return Trace(ReadWith(base + keys).value())->expert_layers;
  };
  EXPECT_THAT(layers(R"("mlp_only_layers": [0, 4])"), ElementsAre(1, 2, 3, 5));
  EXPECT_THAT(layers(R"("decoder_sparse_step": 2, "mlp_only_layers": [3])"), ElementsAre(1, 5));
}

TEST(ModelConfig, Qwen35HasAttentionWhereItsConfigSaysAndKeepsItsRope) {
  const std::string base = R"("model_type": "qwen3_5_text", "num_hidden_layers": 9, )";
  const std::string rope = R"("rope_parameters": {"mrope_section": [11, 11, 10]})";
  ASSERT_OK_AND_ASSIGN(const ModelConfig config, ReadWith(base + rope));
  EXPECT_EQ(AttentionOf(config).size(), 2);
  EXPECT_EQ(json::parse(config.portable_json).at("rope_parameters").size(), 1);
  EXPECT_EQ(AttentionOf(ReadWith(base + R"("full_attention_interval": 3)").value()).size(), 3);
  EXPECT_REFUSED(ReadWith(base + R"("layer_types": ["sliding_attention"])"), "layer_types");
  EXPECT_REFUSED(ReadWith(base + R"("linear_num_value_heads": 24)"), "linear_num_value_heads");
  EXPECT_REFUSED(ReadWith(base + R"("attn_output_gate": false)"), "attn_output_gate");
}

TEST(ModelConfig, GptOssRefusesWhatTransformersWouldReplaceWithItsOwn) {
  const std::string base = R"("model_type": "gpt_oss", "rope_scaling": {"rope_type": "default"})";
  ASSERT_OK(ReadWith(base));
  EXPECT_REFUSED(ReadWith(base + R"(, "swiglu_limit": 10)"), "swiglu_limit");
  EXPECT_REFUSED(ReadWith(R"("model_type": "gpt_oss")"), "rope_scaling");
  EXPECT_REFUSED(ReadWith(R"("quantization_config": {"quant_method": "mxfp4"})"), "quant_method");
}

TEST(ModelConfig, ExpertsThatCannotBeAreRefusedByName) {
  for (const auto& [keys, name] :
       {std::pair(R"("num_experts": 4, "num_experts_per_tok": 5)", "num_experts_per_tok"),
        {R"("num_experts": 0)", "num_experts"},
        {R"("num_experts": 16, "num_local_experts": 32)", "num_local_experts"},
        {R"("mlp_only_layers": 1)", "mlp_only_layers"},
        {R"("mlp_only_layers": ["1"])", "mlp_only_layers"}}) {
    EXPECT_REFUSED(ReadWith(std::string(R"("model_type": "qwen3_moe", )") + keys), name);
  }
}

TEST(ModelConfig, ReadsRopeInEverySpelling) {
  const std::map<std::string, std::vector<float>> cases = {
      {"", {1, 0.01F}},
      {R"("rope_theta": 400, "rope_scaling": null)", {1, 0.05F}},
      {R"("rope_parameters": {"rope_theta": 400, "rope_type": "default"})", {1, 0.05F}},
      {R"("rope_parameters": {"rope_theta": 400}, "rope_theta": 9, "rope_scaling": {})",
       {1, 0.05F}},
      {R"("rope_theta": 400, "rope_scaling": {"type": "linear", "factor": 2})", {0.5F, 0.025F}},
      {R"("rope_scaling": {"rope_type": "linear", "factor": 2.0})", {0.5F, 0.005F}},
      // Waves of 6.3 and 628 positions, against bounds of 25 and 100.
      {R"("rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
          "high_freq_factor": 4, "original_max_position_embeddings": 100})",
       {1, 0.00125F}},
  };
  for (const auto& [changes, frequencies] : cases) {
    ASSERT_OK_AND_ASSIGN(const ModelConfig config, ReadWith(changes));
    EXPECT_THAT(FrequenciesOf(config), Pointwise(FloatEq(), frequencies)) << changes;
  }
}

TEST(ModelConfig, AbsentKeysTakeTheFamilysDefaults) {
  ASSERT_OK_AND_ASSIGN(const ModelConfig llama, ReadWith(R"("head_dim": null)"));
  EXPECT_EQ(llama.head_dim, 4);
  EXPECT_EQ(llama.kv_heads, 32);
  EXPECT_EQ(llama.max_positions, 2048);
  EXPECT_EQ(llama.norm_epsilon, 1e-6F);
  EXPECT_EQ(llama.pad_token_id, -1);
  EXPECT_THAT(llama.eos_token_ids, ElementsAre(2));
  EXPECT_FALSE(llama.tied_embeddings || llama.forward.target<Llama>()->qkv_bias);

  ASSERT_OK_AND_ASSIGN(const ModelConfig mistral, ReadWith(R"("model_type": "mistral")"));
  EXPECT_EQ(mistral.kv_heads, 8);
  ASSERT_OK_AND_ASSIGN(const ModelConfig qwen, ReadWith(R"("model_type": "qwen2")"));
  EXPECT_TRUE(qwen.forward.target<Llama>()->qkv_bias);
  EXPECT_THAT(qwen.eos_token_ids, IsEmpty());
}

TEST(ModelConfig, WindowFollowsTheFamilysRule) {
  const std::map<std::string, int> windows = {
      {R"("sliding_window": 7)", 0},
      {R"("model_type": "phi3")", 0},
      {R"("model_type": "phi3", "sliding_window": 7)", 7},
      {R"("model_type": "mistral")", 4096},
      {R"("model_type": "mistral", "sliding_window": null)", 0},
      {R"("model_type": "mistral", "sliding_window": 7)", 7},
      {R"("model_type": "qwen2", "sliding_window": 7, "max_window_layers": 0)", 0},
      {R"("model_type": "qwen2", "sliding_window": 7, "use_sliding_window": true)", 0},
      {R"("model_type": "qwen2", "sliding_window": 7, "use_sliding_window": true,
          "max_window_layers": 0)",
       7},
  };
  for (const auto& [changes, window] : windows) {
    ASSERT_OK_AND_ASSIGN(const ModelConfig config, ReadWith(changes));
    EXPECT_THAT(WindowsOf(config), ElementsAre(window, window)) << changes;
  }
}

TEST(ModelConfig, EachLayerHasItsOwnWindow) {
  const std::map<std::string, std::vector<int>> cases = {
      {R"("model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 1)", {0, 4096}},
      {R"("model_type": "mistral", "layer_types": ["sliding_attention", "full_attention"])",
       {4096, 0}},
      {R"("model_type": "gemma3_text", "num_hidden_layers": 7, "sliding_window": 3)",
       {3, 3, 3, 3, 3, 0, 3}},
      {R"("model_type": "gemma3_text", "sliding_window_pattern": 2)", {4096, 0}},
  };
  for (const auto& [changes, windows] : cases) {
    ASSERT_OK_AND_ASSIGN(const ModelConfig config, ReadWith(changes));
    EXPECT_EQ(WindowsOf(config), windows) << changes;
  }
}

TEST(ModelConfig, AMultimodalGemmaTakesTheDefaultsThatItsTextConfigOmits) {
  ASSERT_OK_AND_ASSIGN(const ModelConfig config, ReadText(R"({"model_type": "gemma3",
      "eos_token_id": [1, 106], "text_config": {"hidden_size": 64, "query_pre_attn_scalar": 25}})"));
  EXPECT_EQ(config.vocab_size, 262'208);
  EXPECT_TRUE(config.tied_embeddings);
  EXPECT_THAT(config.eos_token_ids, ElementsAre(1, 106));
  EXPECT_TRUE(AttentionOf(config).front() == (ops::AttentionSettings{{8, 4, 256}, 4096, 0.2F}));
}

TEST(ModelConfig, AKeyThatChangesTheArithmeticIsRefusedAndAnUnknownOneAnnounced) {
  const std::string gemma = R"("model_type": "gemma3_text", )";
  EXPECT_REFUSED(ReadWith(gemma + R"("final_logit_softcapping": 30)"), "final_logit_softcapping");
  EXPECT_REFUSED(ReadWith(gemma + R"("use_bidirectional_attention": true)"), "bidirectional");
  EXPECT_REFUSED(ReadWith(gemma + R"("rope_parameters": {"rope_theta": 9})"), "full_attention");
  EXPECT_REFUSED(
      ReadText(R"({"model_type": "gemma3", "text_config": {"attn_logit_softcapping": 50}})"),
      "text_config.attn_logit_softcapping");
  EXPECT_REFUSED(ReadWith(R"("model_type": "phi3", "lm_head_bias": true)"), "lm_head_bias");
  EXPECT_REFUSED(ReadWith(R"("model_type": "qwen2", "mlp_bias": true)"), "mlp_bias");
  EXPECT_REFUSED(ReadWith(R"("rope_scaling": {"mrope_section": [1, 1]})"), "mrope_section");
  ASSERT_OK_AND_ASSIGN(
      const ModelConfig config,
      ReadWith(R"("clip_qkv": null, "logit_scale": 1.0, "use_cache": true, "zeta": 3)"));
  EXPECT_THAT(config.notices, ElementsAre(HasSubstr("ignored: zeta.")));
}

TEST(ModelConfig, ReadsSpecialTokensAndAnnouncesWhatItIgnores) {
  ASSERT_OK_AND_ASSIGN(
      const ModelConfig config,
      ReadWith(R"("eos_token_id": [5, 128001, 0], "pad_token_id": -1, "attention_dropout": 0.1)"));
  EXPECT_THAT(config.eos_token_ids, ElementsAre(5, 0));
  EXPECT_EQ(config.pad_token_id, 99);
  EXPECT_THAT(config.notices, ElementsAre(HasSubstr("128001"), HasSubstr("attention_dropout")));
}

TEST(ModelConfig, RefusesByNameWhatTheFamilyCannotCompute) {
  EXPECT_REFUSED(ReadWith(R"("model_type": "mamba")"), "config.json", "mamba", "llama, mistral");
  EXPECT_REFUSED(ReadWith(R"("architectures": ["LlamaForSequenceClassification"])"), "Sequence");

  EXPECT_REFUSED(ReadWith(R"("rope_parameters": {"rope_type": "dynamic"})"), "dynamic");
  EXPECT_REFUSED(ReadWith(R"("rope_parameters": {"full_attention": {}})"), "by layer type");
  EXPECT_REFUSED(ReadWith(R"("partial_rotary_factor": 0.5)"), "partial_rotary_factor");
  EXPECT_REFUSED(ReadWith(R"("rope_parameters": {"partial_rotary_factor": 0.5})"), "partial_rot");
  EXPECT_REFUSED(ReadWith(R"("hidden_act": "gelu")"), "hidden_act", "gelu");

  EXPECT_REFUSED(ReadGpt2(R"("activation_function": "relu")"), "activation_function", "relu");
  EXPECT_REFUSED(ReadGpt2(R"("scale_attn_weights": false)"), "scale_attn_weights");
  EXPECT_REFUSED(ReadGpt2(R"("scale_attn_by_inverse_layer_idx": true)"), "inverse_layer_idx");
  EXPECT_REFUSED(ReadGpt2(R"("add_cross_attention": true)"), "add_cross_attention");
  EXPECT_REFUSED(ReadGpt2(R"("n_head": 7)"), "`n_head` is 7", "n_embd");
  EXPECT_REFUSED(ReadWith(R"("rope_scaling": {"type": "longrope", "short_factor": [1, 0]})"),
                 "short_factor", "list 2 numbers");

  EXPECT_REFUSED(ReadWith(R"("quantization_config": {"quant_method": "awq"})"), "quant_method",
                 "awq");
  EXPECT_REFUSED(
      ReadWith(R"("model_type": "mistral", "layer_types": ["linear_attention", "full_attention"])"),
      "layer_types");
  EXPECT_REFUSED(ReadWith(R"("model_type": "phi3", "partial_rotary_factor": 0.25)"), "1 values");
}

TEST(ModelConfig, RefusesWrongTypesAndAbsurdSizes) {
  EXPECT_REFUSED(ReadWith(R"("model_type": null)"), "`model_type` is missing");
  EXPECT_REFUSED(ReadWith(R"("hidden_size": null)"), "`hidden_size` is missing");
  EXPECT_REFUSED(ReadWith(R"("hidden_size": "128")"), "hidden_size", "whole number");
  EXPECT_REFUSED(ReadWith(R"("hidden_size": 130)"), "num_attention_heads", "divisor");
  EXPECT_REFUSED(ReadWith(R"("hidden_size": 96)"), "heads of 3");
  EXPECT_REFUSED(ReadWith(R"("num_attention_heads": 0)"), "`num_attention_heads` is 0");
  EXPECT_REFUSED(ReadWith(R"("num_key_value_heads": 5)"), "num_key_value_heads", "divisor");
  EXPECT_REFUSED(ReadWith(R"("num_hidden_layers": 4294967298)"), "num_hidden_layers");
  EXPECT_REFUSED(ReadWith(R"("pad_token_id": 18446744073709551615)"), "pad_token_id");
  EXPECT_REFUSED(ReadWith(R"("pad_token_id": 100)"), "pad_token_id", "99");
  EXPECT_REFUSED(ReadWith(R"("eos_token_id": "</s>")"), "eos_token_id");
  EXPECT_REFUSED(ReadWith(R"("tie_word_embeddings": "yes")"), "true or false");
  EXPECT_REFUSED(ReadWith(R"("rms_norm_eps": -1)"), "rms_norm_eps");
  EXPECT_REFUSED(ReadWith(R"("rope_theta": 0)"), "`rope_theta` is 0");
  EXPECT_REFUSED(ReadWith(R"("rope_scaling": "linear")"), "rope_scaling", "object");
  EXPECT_REFUSED(ReadWith(R"("rope_scaling": {"type": "linear"})"), "rope_scaling.factor");
}

TEST(ModelConfig, RefusesAFileThatIsNoConfig) {
  EXPECT_REFUSED(ReadText("{\n\"vocab_size\": 5,,"), "config.json", "line 2");
  EXPECT_REFUSED(ReadText(""), "config.json", "not valid JSON");
  EXPECT_REFUSED(ReadText(R"({"rope_theta": 1e999})"), "config.json", "1e999");
  EXPECT_REFUSED(ReadText("[]"), "not a JSON object");
  EXPECT_REFUSED(ReadText("{\"a\":" + std::string(100000, '[') + std::string(100000, ']') + "}"),
                 "nested");
  EXPECT_REFUSED(ReadModelConfig(testing::SourcePath("absent.json")), "absent.json");
}

}  // namespace
}  // namespace octet
