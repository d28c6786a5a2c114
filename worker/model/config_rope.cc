#include "worker/model/config_rope.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "worker/model/config_fields.h"

namespace octet {
namespace {

using nlohmann::json;

constexpr double kDefaultTheta = 10000;
constexpr double kMaxTheta = 1e15;
constexpr double kMinFactor = 1e-3;
constexpr double kMaxFactor = 1e6;
constexpr const char* kOriginalPositions = "original_max_position_embeddings";

std::string SettingsKey(const ConfigFields& config) {
  const json* scaling = config.Find("rope_scaling");
  return scaling != nullptr && !scaling->empty() ? "rope_scaling" : "rope_parameters";
}

// Slows the long waves by `factor`, keeps the short ones and blends those between.
void ScaleAsLlama3(ConfigFields& rope, std::vector<float>& frequencies) {
  const auto factor = static_cast<float>(rope.Number("factor", kMinFactor, kMaxFactor));
  const double low = rope.Number("low_freq_factor", kMinFactor, kMaxFactor);
  const double high = rope.Number("high_freq_factor", kMinFactor, kMaxFactor);
  const auto positions = static_cast<double>(rope.Integer(kOriginalPositions, 1, INT32_MAX));
  if (high < low) rope.Refuse("high_freq_factor", "set it above `low_freq_factor`");
  for (float& frequency : frequencies) {
    const float wavelength = 1 / frequency * static_cast<float>(2 * std::numbers::pi);
    if (wavelength > static_cast<float>(positions / low)) {
      frequency /= factor;
    } else if (wavelength >= static_cast<float>(positions / high) && high > low) {
      const float turns = 1 / wavelength * static_cast<float>(positions);
      const float kept = (turns - static_cast<float>(low)) / static_cast<float>(high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
}

}  // namespace

absl::StatusOr<json> ReadRopeSettings(const json& config) {
  ConfigFields fields(config);
  const std::string key = SettingsKey(fields);
  json settings = json::object();
  if (const json* given = fields.Find(key); given != nullptr && given->is_object()) {
    settings = *given;
    for (const json& value : settings) {
      if (value.is_object()) fields.Refuse(key, "RoPE settings by layer type are not supported");
    }
  } else if (given != nullptr) {
    fields.Refuse(key, "set it to an object or null");
  }
  if (settings["rope_theta"].is_null()) {
    settings["rope_theta"] = fields.Number("rope_theta", 1, kMaxTheta, kDefaultTheta);
  }
  if (settings["rope_type"].is_null())
    settings["rope_type"] = settings.value("type", json("default"));
  if (settings["rope_type"] == "llama3") {
    if (const json* outer = fields.Find(kOriginalPositions)) settings[kOriginalPositions] = *outer;
    if (const json* all = fields.Find("max_position_embeddings")) {
      settings.emplace(kOriginalPositions, *all);
    }
  }
  OCTET_RETURN_IF_ERROR(fields.status());
  return settings;
}

absl::StatusOr<std::vector<float>> ReadRopeFrequencies(const json& config, int head_dim) {
  OCTET_ASSIGN_OR_RETURN(const json settings, ReadRopeSettings(config));
  ConfigFields outer(config);
  ConfigFields rope(settings, SettingsKey(outer) + ".");
  for (ConfigFields* fields : {&outer, &rope}) {
    if (fields->Number("partial_rotary_factor", 0, 1, 1) != 1) {
      fields->Refuse("partial_rotary_factor", "use a model whose RoPE turns the whole head");
    }
  }

  const auto theta = static_cast<float>(rope.Number("rope_theta", 1, kMaxTheta));
  std::vector<float> frequencies;
  for (int i = 0; i < head_dim; i += 2) {
    frequencies.push_back(1 /
                          std::pow(theta, static_cast<float>(i) / static_cast<float>(head_dim)));
  }
  const std::string kind = rope.Text("rope_type", std::nullopt);
  if (kind == "linear") {
    const auto factor = static_cast<float>(rope.Number("factor", kMinFactor, kMaxFactor));
    for (float& frequency : frequencies) frequency /= factor;
  } else if (kind == "llama3") {
    ScaleAsLlama3(rope, frequencies);
  } else if (kind != "default") {
    rope.Refuse("rope_type",
                "use a model with a supported kind of RoPE: default, linear or llama3");
  }
  OCTET_RETURN_IF_ERROR(outer.status());
  OCTET_RETURN_IF_ERROR(rope.status());
  return frequencies;
}

}  // namespace octet
