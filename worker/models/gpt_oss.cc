// gpt-oss: attention with sinks, a window in every other layer, and experts with a clamped gate.

#include "absl/strings/str_cat.h"
#include "kernels/ops/clamped_glu.h"
#include "worker/models/experts.h"
#include "worker/models/family.h"
#include "worker/models/rope.h"
#include "worker/nn/embedding.h"
#include "worker/nn/moe.h"

namespace octet {
namespace {

struct GptOss {
  nn::Rope rope;
  std::vector<int> windows;
  bool attention_bias = true;
  ops::ExpertShape experts;

  nn::Logits operator()(Graph& graph, const ModelConfig& config) const {
    const nn::NormOptions norm = {config.norm_epsilon};
    nn::AttentionOptions attention = {.shape = {config.heads, config.kv_heads, config.head_dim},
                                      .rope = nn::RopeTable(graph, rope),
                                      .sinks = true,
                                      .qkv_bias = attention_bias,
                                      .out_bias = attention_bias};

    const auto layer = [&](int index, nn::Value x) {
      const std::string at = absl::StrCat("model.layers.", index, ".");
      attention.window = windows.at(index);
      nn::Value h = nn::RmsNorm(at + "input_layernorm", x, norm);
      x = x + nn::Attention(at + "self_attn", h, attention);
      h = nn::RmsNorm(at + "post_attention_layernorm", x, norm);
      return x + nn::ClampedMoe(at + "mlp", h, experts, config.intermediate_size);
    };

    nn::Value x = nn::TokenEmbedding(graph, "model.embed_tokens",
                                     {config.vocab_size, config.hidden_size, config.pad_token_id});
    x = nn::Layers(config.layers, x, layer);
    x = nn::RmsNorm("model.norm", nn::TargetRows(x), norm);
    return nn::LmHead("lm_head", x, config.tied_embeddings);
  }
};

ModelConfig Read(ConfigFields& fields) {
  ModelConfig config = ReadCommonKeys(fields, {.vocab_size = 201088,
                                               .hidden_size = 2880,
                                               .intermediate_size = 2880,
                                               .layers = 36,
                                               .heads = 64,
                                               .kv_heads = 8,
                                               .head_dim = 64,
                                               .max_positions = 131072,
                                               .norm_epsilon = 1e-5});
  // transformers has the limit built in, and would take a YaRN of its own.
  if (fields.Number("swiglu_limit", 0, 1e6, ops::kGluLimit) != ops::kGluLimit)
    fields.Refuse("swiglu_limit", "use a model where it is 7");
  if (fields.Find("rope_scaling") == nullptr && fields.Find("rope_parameters") == nullptr)
    fields.Refuse("rope_scaling", "copy it from the published config.json");
  // transformers reads none of these.
  for (const char* key : {"experts_per_token", "hidden_act", "initial_context_length"})
    fields.Find(key);

  const int window = fields.Integer("sliding_window", 1, INT32_MAX, 128);
  config.forward =
      GptOss{ReadRope(fields, config, {.theta = 150000}),
             ReadWindows(fields, config.layers, window, [](int layer) { return layer % 2 == 0; }),
             fields.Flag("attention_bias", true),
             ReadExperts(fields, {.count = 128, .per_token = 4}, config)};
  config.checkpoint.fused_experts = true;
  return config;
}

const bool kRegistered = RegisterFamily({"gpt_oss", Read});

}  // namespace
}  // namespace octet
