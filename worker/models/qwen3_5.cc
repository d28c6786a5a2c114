// Qwen3.5, dense or with experts, alone or as the text model of a multimodal checkpoint. Most
// layers have Gated DeltaNet in place of attention.

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "worker/models/experts.h"
#include "worker/models/family.h"
#include "worker/models/rope.h"
#include "worker/nn/embedding.h"
#include "worker/nn/gated.h"
#include "worker/nn/mlp.h"
#include "worker/nn/moe.h"

namespace octet {
namespace {

using nlohmann::json;

struct Qwen35 {
  nn::Logits operator()(Graph& graph, const ModelConfig& config) const {
    const nn::NormOptions norm = {.epsilon = config.norm_epsilon, .weight_offset = 1};
    const nn::AttentionOptions attention = {
        .shape = {config.heads, config.kv_heads, config.head_dim},
        .rope = nn::RopeTable(graph, rope),
        .head_norms = norm,
        .qkv_bias = attention_bias,
        .out_bias = attention_bias};

    const auto layer = [&](int index, nn::Value x) {
      const std::string at = absl::StrCat("model.layers.", index, ".");
      nn::Value h = nn::RmsNorm(at + "input_layernorm", x, norm);
      x = x + (has_attention.at(index) ? nn::GatedAttention(at + "self_attn", h, attention)
                                       : nn::GatedDeltaNet(at + "linear_attn", h, delta_net));
      h = nn::RmsNorm(at + "post_attention_layernorm", x, norm);
      if (!moe.experts) return x + nn::Mlp(at + "mlp", h, mlp);

      const nn::Value shared = nn::Mlp(at + "mlp.shared_expert", h, mlp);
      x = x + nn::TokenGate(at + "mlp.shared_expert_gate", shared, h);
      return x + nn::Moe(at + "mlp", h, moe);
    };

    nn::Value x = nn::TokenEmbedding(graph, "model.embed_tokens",
                                     {config.vocab_size, config.hidden_size, config.pad_token_id});
    x = nn::Layers(config.layers, x, layer);
    x = nn::RmsNorm("model.norm", nn::TargetRows(x), norm);
    return nn::LmHead("lm_head", x, config.tied_embeddings);
  }

  nn::Rope rope;
  // By layer.
  std::vector<bool> has_attention;
  bool attention_bias;
  nn::DeltaNetOptions delta_net;
  // Beside experts, this is the shared one.
  nn::MlpOptions mlp;
  nn::MoeOptions moe;
};

// The three axes of multimodal RoPE have the same position in text. Only transformers 5 has this
// family, so the config keeps its spelling.
nn::Rope ReadTextRope(ConfigFields& fields, const ModelConfig& config) {
  json& document = fields.object();
  const json original = document;
  document.emplace("partial_rotary_factor", 0.25);
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (!document.value(key, json()).is_object()) continue;
    for (const char* axes : {"mrope_section", "mrope_interleaved"}) document[key].erase(axes);
  }
  nn::Rope rope = ReadRope(fields, config, {.may_be_partial = true});
  fields.Find("partial_rotary_factor");
  document = original;
  return rope;
}

std::vector<bool> ReadAttentionLayers(ConfigFields& fields, int layers) {
  const int64_t interval = fields.Integer("full_attention_interval", 1, INT32_MAX, 4);
  const json* types = fields.Find("layer_types");
  const auto is_known = [](const json& type) {
    return type == "full_attention" || type == "linear_attention";
  };
  if (types != nullptr && (!types->is_array() || std::ssize(*types) != layers ||
                           !std::all_of(types->begin(), types->end(), is_known))) {
    fields.Refuse("layer_types", "list full_attention or linear_attention for each layer");
    types = nullptr;
  }
  std::vector<bool> has_attention(layers);
  for (int layer = 0; layer < layers; ++layer)
    has_attention[layer] =
        types ? (*types)[layer] == "full_attention" : (layer + 1) % interval == 0;
  return has_attention;
}

nn::DeltaNetOptions ReadDeltaNet(ConfigFields& fields, const ModelConfig& config) {
  const auto size = [&](const char* key, int fallback) {
    return static_cast<int>(fields.Integer(key, 1, 1024, fallback));
  };
  const ops::DeltaShape shape = {
      size("linear_num_key_heads", 16), size("linear_num_value_heads", 32),
      size("linear_key_head_dim", 128), size("linear_value_head_dim", 128)};
  if (shape.value_heads % shape.key_heads != 0)
    fields.Refuse("linear_num_value_heads", "set it to a multiple of `linear_num_key_heads`");
  return {shape, size("linear_conv_kernel_dim", 4), config.norm_epsilon};
}

template <bool kHasExperts>
ModelConfig ReadText(ConfigFields& fields) {
  ModelConfig config = ReadCommonKeys(fields, {.vocab_size = 248320,
                                               .hidden_size = kHasExperts ? 2048 : 4096,
                                               .intermediate_size = 12288,
                                               .layers = kHasExperts ? 40 : 32,
                                               .heads = 16,
                                               .kv_heads = kHasExperts ? 2 : 4,
                                               .head_dim = 256,
                                               .max_positions = 32768});
  // The convolution has the MLP's activation.
  if (ReadActivation(fields, "hidden_act", ops::Activation::kSilu) != ops::Activation::kSilu)
    fields.Refuse("hidden_act", "use a model where it is silu");
  fields.RequireFlag("attn_output_gate", true);
  // transformers reads none of these.
  for (const char* key : {"mamba_ssm_dtype", "mlp_only_layers", "mtp_num_hidden_layers",
                          "mtp_use_dedicated_embeddings"}) {
    fields.Find(key);
  }

  Qwen35 model = {ReadTextRope(fields, config),
                  ReadAttentionLayers(fields, config.layers),
                  fields.Flag("attention_bias", false),
                  ReadDeltaNet(fields, config),
                  {config.intermediate_size}};
  if (kHasExperts) {
    model.mlp = {fields.Integer("shared_expert_intermediate_size", 1, kMaxIntermediate, 512)};
    model.moe = {ReadExperts(fields, {.count = 256, .per_token = 8}, config),
                 fields.Integer("moe_intermediate_size", 1, kMaxIntermediate, 512)};
  }
  config.forward = model;
  config.checkpoint.prefixes = {{"model.language_model.", "model."}};
  return config;
}

template <bool kHasExperts>
ModelConfig ReadMultimodal(ConfigFields& fields) {
  ConfigFields text = fields.Nested("text_config");
  ModelConfig config = ReadText<kHasExperts>(text);
  ReadEosTokens(fields, config);
  config.tied_embeddings = fields.Flag("tie_word_embeddings", false);
  config.checkpoint.text_config_key = "text_config";
  config.checkpoint.text_model_type = kHasExperts ? "qwen3_5_moe_text" : "qwen3_5_text";
  config.checkpoint.other_modules = {"visual", "mtp"};
  return config;
}

const bool kRegistered =
    RegisterFamily({"qwen3_5_text", ReadText<false>}) &&
    RegisterFamily({"qwen3_5_moe_text", ReadText<true>}) &&
    RegisterFamily({"qwen3_5", ReadMultimodal<false>, {"ForConditionalGeneration"}}) &&
    RegisterFamily({"qwen3_5_moe", ReadMultimodal<true>, {"ForConditionalGeneration"}});

}  // namespace
}  // namespace octet
