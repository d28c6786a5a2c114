#include <nlohmann/json.hpp>

#include "common/json_object.h"
#include "common/spec/adapter.h"
#include "tests/fuzz/target.h"
#include "worker/checkpoint/peft_config.h"
#include "worker/models/quantization.h"

namespace octet::fuzz {
namespace {

// A file with `quantization_config` is a base's config.json, and any other an adapter_config.json.
absl::Status Parse(std::string_view bytes, const std::filesystem::path& scratch) {
  const std::filesystem::path file = Put(scratch / "config.json", bytes);
  OCTET_ASSIGN_OR_RETURN(nlohmann::json document, ReadJsonObject(file));
  if (document.contains("quantization_config")) {
    ConfigFields fields(document);
    ReadQuantization(fields, {.fused_experts = true});
    return fields.status();
  }
  OCTET_ASSIGN_OR_RETURN(const AdapterOptions options, ReadPeftConfig(file));
  return Holds(options.rank >= 1 && options.rank <= kMostAdapterRank && options.alpha > 0 &&
                   options.dropout >= 0 && options.dropout < 1,
               "an adapter's settings are within a spec's ranges");
}

}  // namespace

Target AdapterConfigs() {
  return {{R"({"peft_type": "LORA", "r": 8, "lora_alpha": 16, "lora_dropout": 0.1, "bias": "none",
               "target_modules": ["q_proj"], "modules_to_save": null, "use_dora": false,
               "init_lora_weights": "gaussian", "rank_pattern": {}, "layers_to_transform": [0]})",
           R"({"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": true,
               "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": true,
               "llm_int8_skip_modules": ["lm_head"]}})",
           R"({"quantization_config": {"quant_method": "fp8", "fmt": "e4m3",
               "activation_scheme": "dynamic", "weight_block_size": [128, 128]}})"},
          Parse};
}

}  // namespace octet::fuzz
