#include "worker/checkpoint/peft_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "common/json_object.h"
#include "common/spec/adapter.h"
#include "worker/models/config_fields.h"
#include "worker/models/module_names.h"

namespace octet {
namespace {

using nlohmann::json;
using Names = std::set<std::string>;

constexpr const char* kPlainLora = "only plain LoRA and rsLoRA adapters can be trained further";

bool IsOff(const json* value) {
  return value == nullptr || *value == false || (value->is_structured() && value->empty());
}

std::vector<std::string> NamesIn(const json* list) {
  std::vector<std::string> names;
  if (list == nullptr || !list->is_array()) return names;
  for (const json& name : *list) {
    if (name.is_string()) names.push_back(name);
  }
  return names;
}

void RefuseVariants(ConfigFields& fields) {
  if (fields.Text("peft_type", std::nullopt) != "LORA") fields.Refuse("peft_type", kPlainLora);
  if (fields.Text("bias", "none") != "none") fields.Refuse("bias", kPlainLora);
  if (fields.Text("task_type", "CAUSAL_LM") != "CAUSAL_LM")
    fields.Refuse("task_type", "use an adapter of a causal language model");
  // The other ways to start change the base's weights too.
  const json* start = fields.Find("init_lora_weights");
  if (start != nullptr && start->is_string() &&
      !Names{"gaussian", "eva", "orthogonal"}.contains(*start))
    fields.Refuse("init_lora_weights", kPlainLora);
  // These describe the file, or are settings of what has been refused or is read from the tensors.
  for (const char* key :
       {"auto_mapping", "base_model_name_or_path", "eva_config", "fan_in_fan_out", "inference_mode",
        "layers_pattern", "megatron_core", "peft_version", "qalora_group_size", "revision"}) {
    fields.Find(key);
  }
  for (const std::string& key : fields.UnreadKeys()) {
    if (!IsOff(fields.Find(key))) fields.Refuse(key, kPlainLora);
  }
}

// The last parts of the modules' names if those say the same, which is the form that servers read.
Names TargetModules(const ParameterTable& table, const ModelConfig& config) {
  const Names adapted = AdaptedModules(table);
  Names endings;
  Names whole;
  for (const std::string& module : adapted) {
    endings.insert(LastPart(module));
    whole.insert(TransformersName(module, config.checkpoint));
  }
  if (!config.checkpoint.other_modules.empty()) return whole;
  for (const Parameter& parameter : table.all) {
    for (const ParameterPart& part : parameter.parts) {
      const std::string module = ModuleOf(part.name);
      if (endings.contains(LastPart(module)) && !adapted.contains(module)) return whole;
    }
  }
  return endings;
}

}  // namespace

absl::StatusOr<AdapterOptions> ReadPeftConfig(const std::filesystem::path& file) {
  OCTET_ASSIGN_OR_RETURN(json document, ReadJsonObject(file));
  ConfigFields fields(document);
  AdapterOptions options = {.rank = static_cast<int>(fields.Integer("r", 1, kMostAdapterRank, 8)),
                            .alpha = fields.Number("lora_alpha", 1e-6, 1e6, 8),
                            .rslora = fields.Flag("use_rslora", false),
                            .dropout = fields.Number("lora_dropout", 0, 0.999, 0),
                            .targets = NamesIn(fields.Find("target_modules")),
                            .also_train = NamesIn(fields.Find("modules_to_save"))};
  for (const char* narrowing : {"layers_to_transform", "exclude_modules"}) {
    if (!IsOff(fields.Find(narrowing))) options.targets.clear();
  }
  RefuseVariants(fields);
  OCTET_RETURN_IF_ERROR(At(file.string(), fields.status()));
  return options;
}

std::string PeftConfigText(const AdapterOptions& options, const ParameterTable& table,
                           const ModelConfig& config, const BaseModelName& base) {
  Names whole;
  bool stored_transposed = false;
  for (const Parameter& parameter : table.all) {
    if (parameter.is_adapter()) continue;
    for (const ParameterPart& part : parameter.parts) {
      stored_transposed |= part.transposed && !parameter.of_experts;
      if (parameter.trained) whole.insert(TransformersName(ModuleOf(part.name), config.checkpoint));
    }
  }
  const json document = {{"peft_type", "LORA"},
                         // PEFT has no name for masked LM.
                         {"task_type", config.masked_lm ? json() : json("CAUSAL_LM")},
                         {"base_model_name_or_path", base.path},
                         {"revision", base.commit.empty() ? json() : json(base.commit)},
                         {"r", options.rank},
                         {"lora_alpha", options.alpha == static_cast<int64_t>(options.alpha)
                                            ? json(static_cast<int64_t>(options.alpha))
                                            : json(options.alpha)},
                         {"use_rslora", options.rslora},
                         {"lora_dropout", options.dropout},
                         {"bias", "none"},
                         {"fan_in_fan_out", stored_transposed},
                         {"inference_mode", true},
                         {"target_modules", TargetModules(table, config)},
                         {"modules_to_save", whole.empty() ? json() : json(whole)}};
  return document.dump(2) + "\n";
}

}  // namespace octet
