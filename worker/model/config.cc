#include "worker/model/config.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/json_object.h"
#include "worker/model/config_fields.h"
#include "worker/model/config_rope.h"

namespace octet {
namespace {

using nlohmann::json;

// Far above any published model, and low enough that no size in bytes overflows.
constexpr int64_t kMaxVocabulary = 1 << 24;
constexpr int64_t kMaxHidden = 1 << 17;
constexpr int64_t kMaxIntermediate = 1 << 20;
constexpr int64_t kMaxLayers = 1 << 11;
constexpr int64_t kMaxHeads = 1 << 11;
constexpr int64_t kMaxHeadDim = 1 << 11;

enum class Window : uint8_t {
  kNever,
  kUnlessNull,  // on every layer, unless `sliding_window` is null
  kOnRequest,   // under `use_sliding_window`, from layer `max_window_layers` on
};

// How a family differs from the others, with the values that transformers gives absent keys.
struct Family {
  const char* model_type;
  bool qkv_bias = false;
  // Whether transformers obeys `attention_bias` and `mlp_bias`.
  bool has_bias_keys = false;
  Window window = Window::kNever;
  // 0: as many as query heads.
  int default_kv_heads = 0;
  int64_t default_positions = 0;
  // -1: none.
  int32_t default_eos = -1;
};

constexpr std::array kFamilies = {
    Family{
        .model_type = "llama", .has_bias_keys = true, .default_positions = 2048, .default_eos = 2},
    Family{.model_type = "mistral",
           .window = Window::kUnlessNull,
           .default_kv_heads = 8,
           .default_positions = 131072,
           .default_eos = 2},
    Family{.model_type = "qwen2",
           .qkv_bias = true,
           .window = Window::kOnRequest,
           .default_kv_heads = 32,
           .default_positions = 32768},
};

absl::StatusOr<Family> ReadFamily(ConfigFields& fields) {
  const json* model_type = fields.Find("model_type");
  std::vector<std::string> names;
  for (const Family& family : kFamilies) {
    if (model_type != nullptr && *model_type == family.model_type) return family;
    names.emplace_back(family.model_type);
  }
  fields.Refuse("model_type",
                "use a model of a supported architecture: " + absl::StrJoin(names, ", "));
  return fields.status();
}

void RefuseUnsupported(const Family& family, ConfigFields& fields) {
  if (const json* classes = fields.Find("architectures")) {
    for (const json& name : *classes) {
      if (!name.is_string() || !absl::EndsWith(name.get<std::string>(), "ForCausalLM")) {
        fields.Refuse("architectures", "use a causal language model (...ForCausalLM)");
      }
    }
  }
  if (fields.Find("quantization_config") != nullptr) {
    fields.Refuse("quantization_config",
                  "a quantised checkpoint cannot be trained, so use the model it was made from");
  }
  const std::string activation = fields.Text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    fields.Refuse("hidden_act", "use a model with the supported activation, silu");
  }
  for (const char* key : {"attention_bias", "mlp_bias"}) {
    if (family.has_bias_keys && fields.Flag(key, false)) {
      fields.Refuse(key, "these biases are not supported, so use a model without them");
    }
  }
}

void ReadSizes(const Family& family, ConfigFields& fields, ModelConfig& config) {
  config.vocab_size = fields.Integer("vocab_size", 1, kMaxVocabulary);
  config.hidden_size = fields.Integer("hidden_size", 1, kMaxHidden);
  config.intermediate_size = fields.Integer("intermediate_size", 1, kMaxIntermediate);
  config.layers = fields.Integer("num_hidden_layers", 1, kMaxLayers);
  config.max_positions =
      fields.Integer("max_position_embeddings", 2, INT32_MAX, family.default_positions);

  config.heads = fields.Integer("num_attention_heads", 1, kMaxHeads);
  const bool grouped = family.default_kv_heads != 0 && !fields.IsNull("num_key_value_heads");
  config.kv_heads = fields.Integer("num_key_value_heads", 1, kMaxHeads,
                                   grouped ? family.default_kv_heads : config.heads);
  if (config.heads % config.kv_heads != 0) {
    fields.Refuse("num_key_value_heads",
                  absl::StrCat("set it to a divisor of `num_attention_heads`, ", config.heads));
  }
  if (fields.Find("head_dim") == nullptr && config.hidden_size % config.heads != 0) {
    fields.Refuse("num_attention_heads",
                  absl::StrCat("set it to a divisor of `hidden_size`, ", config.hidden_size));
  }
  config.head_dim = fields.Integer("head_dim", 2, kMaxHeadDim, config.hidden_size / config.heads);
  if (config.head_dim % 2 != 0 || config.head_dim > kMaxHeadDim) {
    fields.Refuse(fields.Find("head_dim") != nullptr ? "head_dim" : "num_attention_heads",
                  absl::StrCat("that makes heads of ", config.head_dim,
                               " values, and they need an even number up to ", kMaxHeadDim));
  }
}

int ReadWindow(const Family& family, int layers, ConfigFields& fields) {
  constexpr int kDefaultWindow = 4096;
  constexpr int kDefaultFullLayers = 28;
  const bool on_request = family.window == Window::kOnRequest;
  if (family.window == Window::kNever || fields.IsNull("sliding_window") ||
      (on_request && !fields.Flag("use_sliding_window", false))) {
    return 0;
  }
  int64_t full_layers = 0;
  const json* types = fields.Find("layer_types");
  if (types != nullptr) {
    full_layers = std::count(types->begin(), types->end(), "full_attention");
    if (full_layers + std::count(types->begin(), types->end(), "sliding_attention") != layers) {
      fields.Refuse("layer_types", "list full_attention or sliding_attention for each layer");
    }
  } else if (on_request) {
    full_layers = fields.Integer("max_window_layers", 0, INT32_MAX, kDefaultFullLayers);
  }
  if (full_layers >= layers) return 0;
  if (full_layers > 0) {
    fields.Refuse(
        types != nullptr ? "layer_types" : "max_window_layers",
        "a sliding window on only some layers is not supported, so give it to all or none");
  }
  return fields.Integer("sliding_window", 1, INT32_MAX, kDefaultWindow);
}

void ReadSpecialTokens(const Family& family, ConfigFields& fields, ModelConfig& config) {
  const int64_t vocabulary = config.vocab_size;
  if (fields.Find("pad_token_id") != nullptr) {
    // PyTorch counts a negative row from the end.
    const int64_t row = fields.Integer("pad_token_id", -vocabulary, vocabulary - 1);
    config.pad_token_id = (row + vocabulary) % vocabulary;
  }

  const json* given = fields.Find("eos_token_id");
  if (given == nullptr) {
    if (!fields.IsNull("eos_token_id") && family.default_eos >= 0 &&
        family.default_eos < vocabulary) {
      config.eos_token_ids = {family.default_eos};
    }
    return;
  }
  // Iterating over a single number visits it once.
  for (const json& id : *given) {
    if (!id.is_number_integer() || given->is_object()) {
      fields.Refuse("eos_token_id", "set it to a token id or a list of them");
    } else if (id.is_number_unsigned() && id.get<uint64_t>() < static_cast<uint64_t>(vocabulary)) {
      config.eos_token_ids.push_back(id.get<int32_t>());
    } else {
      config.notices.push_back(absl::StrCat("The model's eos_token_id ", Brief(id),
                                            " is outside its vocabulary and is ignored."));
    }
  }
}

absl::StatusOr<ModelConfig> Describe(const json& document) {
  ConfigFields fields(document);
  OCTET_ASSIGN_OR_RETURN(const Family family, ReadFamily(fields));
  RefuseUnsupported(family, fields);

  ModelConfig config{.model_type = family.model_type, .qkv_bias = family.qkv_bias};
  ReadSizes(family, fields, config);
  ReadSpecialTokens(family, fields, config);
  config.sliding_window = ReadWindow(family, config.layers, fields);
  config.norm_epsilon = fields.Number("rms_norm_eps", 1e-30, 1, 1e-6);
  config.initializer_range = fields.Number("initializer_range", 0, 100, 0.02);
  config.tied_embeddings = fields.Flag("tie_word_embeddings", false);
  if (const double dropout = fields.Number("attention_dropout", 0, 1, 0); dropout > 0) {
    config.notices.push_back(absl::StrCat("The model's attention_dropout of ", dropout,
                                          " is not applied: training runs without dropout."));
  }
  OCTET_RETURN_IF_ERROR(fields.status());
  OCTET_ASSIGN_OR_RETURN(config.rope_frequencies, ReadRopeFrequencies(document, config.head_dim));
  return config;
}

}  // namespace

absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& file) {
  OCTET_ASSIGN_OR_RETURN(const json document, ReadJsonObject(file));
  absl::StatusOr<ModelConfig> config = Describe(document);
  if (!config.ok()) return At(file.string(), config.status());
  return config;
}

}  // namespace octet
