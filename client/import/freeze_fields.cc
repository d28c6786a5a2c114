// LlamaFactory's `finetuning_type: freeze` says what trains, and training.freeze says what does
// not. Turning one into the other takes the model's config.json.

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/import/draft.h"
#include "common/spec/spelling.h"

namespace octet::client {
namespace {

constexpr int64_t kDefaultLayers = 2;
constexpr int64_t kMostLayers = 10'000;

struct Shape {
  int64_t layers = 0;
  bool is_tied = false;
};

// Nothing unless the folder holds a model whose modules have Llama's names.
std::optional<Shape> ReadShape(const std::filesystem::path& folder) {
  std::map<std::string, std::string> config;
  for (const ForeignKey& key :
       ReadForeignKeys(folder / "config.json").value_or(std::vector<ForeignKey>())) {
    if (!key.values.empty()) config[key.name] = key.values.front();
  }
  const std::set<std::string> families = {
      "gemma3_text", "gpt_oss", "llama", "mistral",          "mixtral",      "olmo2",
      "phi3",        "qwen2",   "qwen3", "qwen3_5_moe_text", "qwen3_5_text", "qwen3_moe"};
  const std::string& family = config["model_type"];
  const int64_t layers = ParseWhole(config["num_hidden_layers"]).value_or(0);
  if (!families.contains(family) || layers < 1 || layers > kMostLayers) return std::nullopt;
  return Shape{layers, ParseBool(config["tie_word_embeddings"]).value_or(family == "gemma3_text")};
}

// One glob for each ten of the layers from `first` up to `end`.
void AddLayers(int64_t first, int64_t end, std::vector<std::string>& names) {
  for (; first < end; first += 10 - first % 10) {
    const int64_t last = std::min(end - 1, first + 9 - first % 10);
    names.push_back(absl::StrCat("layers.", first < 10 ? "" : absl::StrCat(first / 10), "[",
                                 first % 10, "-", last % 10, "]"));
  }
}

}  // namespace

void DeriveFreeze(Draft& draft) {
  Facts& facts = draft.facts();
  const Fact* method = facts.Find("adapter_switch");
  if (method == nullptr) {
    for (const Fact* setting : {facts.Find("freeze:layers"), facts.Find("freeze:extra")}) {
      if (setting != nullptr) facts.Refuse(*setting, "it needs `finetuning_type: freeze`");
    }
    return;
  }
  if (absl::AsciiStrToLower(facts.keys()[method->key].values[0]) != "freeze") {
    return facts.SwitchOff("freeze");
  }
  const Fact* model = facts.Find("model.path");
  const std::optional<Shape> shape = model == nullptr ? std::nullopt : ReadShape(model->text());
  if (!shape) {
    return facts.Refuse(*method,
                        "which layers it freezes depends on the model; name a local folder of one "
                        "with Llama's layout, or import it as `full` and set training.freeze");
  }
  std::set<std::string> outer = {"embed_tokens", "model.norm", "lm_head"};
  const Fact* extra = facts.Find("freeze:extra");
  for (const std::string& name : extra == nullptr ? std::vector<std::string>() : WordsOf(*extra)) {
    if (name != "embed_tokens" && (name != "lm_head" || shape->is_tied)) {
      facts.Refuse(*extra, "import knows embed_tokens and an untied lm_head; see training.freeze");
    }
    outer.erase(name);
  }
  if (shape->is_tied) outer.erase("lm_head");

  // The last so many layers train, or the first if the number is negative.
  const Fact* given = facts.Find("freeze:layers");
  const auto count = static_cast<int64_t>(
      given == nullptr ? kDefaultLayers
                       : std::clamp<double>(given->number(), -kMostLayers, kMostLayers));
  std::vector<std::string> frozen(outer.begin(), outer.end());
  AddLayers(count > 0 ? 0 : -count, shape->layers - std::max<int64_t>(count, 0), frozen);
  draft.Set("training.freeze", JsonList(frozen), {method, given, extra},
            absl::StrCat("for a model of ", shape->layers, " layers"));
}

}  // namespace octet::client
