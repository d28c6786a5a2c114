#include "worker/models/quantization.h"

#include <nlohmann/json.hpp>

namespace octet {
namespace {

using nlohmann::json;

constexpr const char* kAdvice =
    "use the model that it was made from, or one quantised by bitsandbytes (nf4 or int8) or to "
    "block-scaled fp8";

std::vector<std::string> ReadNames(ConfigFields& fields, const char* key) {
  std::vector<std::string> names;
  const json* list = fields.Find(key);
  if (list == nullptr) return names;
  for (const json& name : *list) {
    if (name.is_string()) names.push_back(name);
  }
  if (names.size() != list->size()) fields.Refuse(key, "list the names of modules");
  return names;
}

CheckpointQuantization ReadBitsAndBytes(ConfigFields& fields) {
  const bool has_4_bits = fields.Flag("load_in_4bit", false);
  if (!has_4_bits && !fields.Flag("load_in_8bit", false)) fields.Refuse("load_in_4bit", kAdvice);
  if (has_4_bits && fields.Text("bnb_4bit_quant_type", "fp4") != "nf4")
    fields.Refuse("bnb_4bit_quant_type", std::string("fp4 is not supported, so ") + kAdvice);
  return {.format = {has_4_bits ? CodeFormat::kNf4 : CodeFormat::kInt8},
          .skipped = ReadNames(fields, "llm_int8_skip_modules")};
}

CheckpointQuantization ReadFp8(ConfigFields& fields) {
  if (fields.Text("fmt", "e4m3") != "e4m3") fields.Refuse("fmt", kAdvice);
  if (fields.Text("activation_scheme", "dynamic") != "dynamic")
    fields.Refuse("activation_scheme", kAdvice);
  const json* given = fields.Find("weight_block_size");
  const json block = given == nullptr ? json{128, 128} : *given;
  const auto is_side = [](const json& side) {
    return side.is_number_integer() && side > 0 && side <= 1024 && side.get<int>() % 8 == 0;
  };
  if (!block.is_array() || block.size() != 2 || !is_side(block[0]) || !is_side(block[1])) {
    fields.Refuse("weight_block_size", "give two multiples of 8, up to 1024");
    return {};
  }
  return {{CodeFormat::kFp8, block[1]}, block[0], ReadNames(fields, "modules_to_not_convert")};
}

}  // namespace

CheckpointQuantization ReadQuantization(ConfigFields& fields, const CheckpointLayout& layout) {
  if (fields.Find("quantization_config") == nullptr) return {};
  ConfigFields settings = fields.Nested("quantization_config");
  const std::string method = settings.Text("quant_method", "bitsandbytes");
  if (method == "bitsandbytes") return ReadBitsAndBytes(settings);
  if (method == "fp8") return ReadFp8(settings);
  // Those are decoded as they load.
  if (method == "mxfp4" && layout.fused_experts) return {};
  settings.Refuse("quant_method", kAdvice);
  return {};
}

}  // namespace octet
