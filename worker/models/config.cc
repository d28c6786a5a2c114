#include "worker/models/config.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/json_object.h"
#include "worker/models/family.h"
#include "worker/models/quantization.h"
#include "worker/models/unread_keys.h"

namespace octet {
namespace {

using nlohmann::json;

std::map<std::string, Family>& Families() {
  static std::map<std::string, Family> families;
  return families;
}

void RequireLanguageModel(const Family& family, ConfigFields& fields) {
  if (const json* classes = fields.Find("architectures")) {
    for (const json& name : *classes) {
      const auto fits = [&](const std::string& end) {
        return name.get<std::string>().ends_with(end);
      };
      if (name.is_string() && std::ranges::any_of(family.class_names, fits)) continue;
      fields.Refuse("architectures",
                    absl::StrCat("use a language model (...", family.class_names.front(), ")"));
    }
  }
}

absl::StatusOr<ModelConfig> Describe(json document) {
  ConfigFields fields(document);
  const json* type = fields.Find("model_type");
  const auto family =
      Families().find(type != nullptr && type->is_string() ? type->get<std::string>() : "");
  if (family == Families().end()) {
    const auto name = [](std::string* out, const auto& entry) { out->append(entry.first); };
    fields.Refuse("model_type", "use a model of a supported architecture: " +
                                    absl::StrJoin(Families(), ", ", name));
    return fields.status();
  }
  RequireLanguageModel(family->second, fields);
  ModelConfig config = family->second.read(fields);
  config.model_type = family->first;
  config.quantization = ReadQuantization(fields, config.checkpoint);
  CheckUnreadKeys(fields, config.notices);
  if (const std::string& key = config.checkpoint.text_config_key; !key.empty()) {
    ConfigFields text = fields.Nested(key);
    CheckUnreadKeys(text, config.notices);
  }
  OCTET_RETURN_IF_ERROR(fields.status());
  config.portable_json = document.dump();
  return config;
}

}  // namespace

bool RegisterFamily(const Family& family) {
  return Families().emplace(family.model_type, family).second;
}

absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& file) {
  OCTET_ASSIGN_OR_RETURN(json document, ReadJsonObject(file));
  absl::StatusOr<ModelConfig> config = Describe(std::move(document));
  if (!config.ok()) return At(file.string(), config.status());
  return config;
}

absl::Status GrowVocabulary(int64_t id_count, ModelConfig& config) {
  if (id_count <= config.vocab_size) return absl::OkStatus();
  if (id_count > kMaxVocabulary) {
    return absl::InvalidArgumentError(absl::StrCat("the tokenizer has the id ", id_count - 1,
                                                   ", and an embedding may have at most ",
                                                   kMaxVocabulary, " rows; use another tokenizer"));
  }
  config.notices.push_back(absl::StrCat(
      "The tokenizer has ids beyond the model's vocab_size, so the embedding grows from ",
      config.vocab_size, " to ", id_count, " rows."));
  config.added_rows += id_count - config.vocab_size;
  config.vocab_size = id_count;
  return absl::OkStatus();
}

}  // namespace octet
