#include "worker/models/trace.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/printable.h"
#include "common/spec/adapter.h"
#include "worker/models/module_names.h"
#include "worker/nn/moe.h"
#include "worker/objectives/cross_entropy.h"

namespace octet {
namespace {

bool FreezeNames(const std::string& pattern, const std::string& tensor) {
  return fnmatch(("*." + pattern + ".*").c_str(), ("." + tensor + ".").c_str(), 0) == 0;
}

// As PEFT reads `modules_to_save`: the name of a module that holds the tensor ends in it.
bool AlsoTrainNames(const std::string& ending, const std::string& tensor) {
  return absl::StrContains(tensor, ending + ".");
}

// Each way in which transformers reads its lists of modules that are not quantised.
bool SkipNames(const std::string& key, const std::string& module) {
  return module.starts_with(key) || absl::StrContains(module + ".", key + ".");
}

// A list of names from the spec or a config, which notes those that have matched.
class Patterns {
 public:
  using Rule = bool (*)(const std::string& pattern, const std::string& name);

  Patterns(const std::vector<std::string>& patterns, Rule rule, const CheckpointLayout& layout)
      : patterns_(patterns), rule_(rule), layout_(layout) {}

  bool Match(const std::string& name) {
    bool found = false;
    for (const std::string& spelling : Spellings(name, layout_)) {
      for (const std::string& pattern : patterns_) {
        if (!rule_(pattern, spelling)) continue;
        matched_.insert(pattern);
        found = true;
      }
    }
    return found;
  }

  // Refuses the first that has matched nothing.
  absl::Status CheckAllMatched(const char* field, const std::string& complaint) const {
    for (const std::string& pattern : patterns_) {
      if (matched_.contains(pattern)) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(field, " has ", Printable(pattern), ", which matches no ", complaint));
    }
    return absl::OkStatus();
  }

 private:
  const std::vector<std::string>& patterns_;
  Rule rule_;
  const CheckpointLayout& layout_;
  std::set<std::string> matched_;
};

std::string NoSuchModule(const ModelConfig& config, const ParameterTable& table) {
  const auto middle = std::find_if(table.all.begin() + std::ssize(table.all) / 2, table.all.end(),
                                   [](const Parameter& each) { return !each.is_adapter(); });
  return absl::StrCat("module of this ", config.model_type,
                      " model; its tensors have names such as ",
                      table.all.front().parts.front().name, " and ", middle->parts.front().name);
}

std::string NoSuchLinear(const ModelConfig& config, const ParameterTable& table) {
  std::set<std::string> names;
  for (const Parameter& parameter : table.all) {
    if (!parameter.takes_adapter()) continue;
    for (const ParameterPart& part : parameter.parts) names.insert(LastPart(ModuleOf(part.name)));
  }
  return absl::StrCat(
      "linear layer of this ", config.model_type, " model; use ", kAllLinear, " or some of ",
      absl::StrJoin(names, ", "), ", and name the embedding or the head in adapter.also_train",
      config.balance_coefficient ? ". Experts and their routers get no adapters" : "");
}

// While the graph still has its options.
absl::Status CheckExperts(const Graph& graph) {
  for (const Parameter& parameter : graph.parameters.all) {
    const bool is_small = parameter.kind == ParameterKind::kSmallMatrix && !parameter.is_gate;
    if (!parameter.of_experts && !is_small) continue;
    for (const ParameterPart& part : parameter.parts) {
      const bool trains = !graph.IsFrozen(part.name);
      if (trains && graph.parameters.has_adapters()) {
        return absl::InvalidArgumentError(
            absl::StrCat("adapter.also_train matches ", part.name,
                         ", but experts, routers and convolutions stay frozen under adapters; "
                         "take that name out"));
      }
      if (trains == parameter.trained) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "training.freeze matches only one of ", parameter.parts.front().name, " and ", part.name,
          ", which are held as one matrix; freeze all of a layer's `experts`, or none"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

double AdapterOptions::Scale() const {
  if (rank == 0) return 0;
  return alpha / (rslora ? std::sqrt(rank) : rank);
}

absl::StatusOr<Graph> Trace(const ModelConfig& config, const TrainingOptions& options) {
  const AdapterOptions& adapter = options.adapter;
  Patterns freeze(options.freeze, FreezeNames, config.checkpoint);
  Patterns targets(adapter.targets, TargetNames, config.checkpoint);
  Patterns also_train(adapter.also_train, AlsoTrainNames, config.checkpoint);
  Patterns unquantized(config.quantization.skipped, SkipNames, config.checkpoint);
  const auto is_frozen = [&](const std::string& name) {
    const bool trains_whole = adapter.rank == 0 || also_train.Match(name);
    return freeze.Match(name) || !trains_whole;
  };
  const auto is_target = [&](const std::string& module) {
    const std::string weight = module + ".weight";
    return targets.Match(module) && !freeze.Match(weight) && !also_train.Match(weight);
  };
  const auto may_quantize = [&](const std::string& module) { return !unquantized.Match(module); };
  Graph graph = {
      .parameters = {.adapter_scale = adapter.Scale()},
      .options = {is_frozen,
                  options.neftune,
                  static_cast<float>(options.balance_weight),
                  {adapter.rank, static_cast<float>(adapter.dropout), is_target, may_quantize}}};
  graph.batch.masked_lm = config.masked_lm;
  const nn::Logits logits = config.forward(graph, config);
  nn::AddBalanceLoss(graph);
  AddCrossEntropyLoss(logits);
  OCTET_RETURN_IF_ERROR(CheckExperts(graph));
  graph.options = {};

  // These never train, so naming them is no mistake.
  for (const std::string& module : config.checkpoint.other_modules) freeze.Match("model." + module);
  const ParameterTable& table = graph.parameters;
  const std::string no_module = NoSuchModule(config, table);
  OCTET_RETURN_IF_ERROR(freeze.CheckAllMatched("training.freeze", no_module));
  OCTET_RETURN_IF_ERROR(also_train.CheckAllMatched("adapter.also_train", no_module));
  OCTET_RETURN_IF_ERROR(targets.CheckAllMatched("adapter.targets", NoSuchLinear(config, table)));
  // transformers would then look for a second copy of the head's bias.
  if (config.masked_lm && table.head != table.embedding) {
    return absl::InvalidArgumentError(
        "adapter.also_train would part this model's embedding from its head; name neither of them");
  }
  if (adapter.rank > 0 && std::ranges::none_of(table.all, &Parameter::is_adapter)) {
    return absl::InvalidArgumentError(
        "training.freeze and adapter.also_train leave none of adapter.targets to get an adapter; "
        "take a name out of them");
  }
  if (table.Count(/*only_trained=*/true) > 0) return graph;
  return absl::InvalidArgumentError(
      "training.freeze matches every parameter, so nothing would train; take a name out of it");
}

}  // namespace octet
