#include "client/import/translation.h"

#include <cmath>
#include <filesystem>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/import/facts.h"
#include "client/text.h"
#include "common/spec/fields.h"
#include "common/spec/spec.h"

namespace octet::client {
namespace {

constexpr const char* kTrainerDefault = "the Trainer's default";

std::string JsonText(const std::string& text) {
  return '"' + absl::StrReplaceAll(PlainText(text), {{"\\", "\\\\"}, {"\"", "\\\""}}) + '"';
}

std::string WholeText(double number) {
  return std::to_string(std::llround(std::min(number, 1e18)));
}

// Derives the fields that depend on several keys.
class Translator {
 public:
  explicit Translator(Facts facts) : facts_(std::move(facts)) {}

  Translation Run() {
    for (const auto& [target, fact] : facts_.all()) {
      if (target.find('.') == std::string::npos && target != "name" && target != "output_dir") {
        continue;
      }
      std::vector<std::string> values = fact.values;
      for (std::string& value : values) value = fact.is_text ? JsonText(value) : value;
      const std::string all = absl::StrJoin(values, ", ");
      Set(target, target == "data.train" || target == "data.eval" ? "[" + all + "]" : all, {&fact});
    }
    DeriveInputs();
    DeriveLength();
    DeriveBatch();
    DeriveOptimizer();
    DeriveWarmup();
    DerivePrecision();
    DeriveLossScale();
    DeriveSharding();
    DeriveEval();
    DeriveCheckpoints();
    ListRemarks(/*supported=*/true);
    ListRemarks(/*supported=*/false);
    Ask("model.path", "a Hugging Face model folder or Hub id");
    Ask("data.train", "the files to train on");
    Ask("output_dir", "a folder for the results");
    return std::move(result_);
  }

 private:
  bool Has(const std::string& field) const { return result_.fields.contains(field); }

  // The fact, if its number is above 0.
  const Fact* Positive(const std::string& target) const {
    const Fact* fact = facts_.Find(target);
    return fact != nullptr && fact->number() > 0 ? fact : nullptr;
  }

  // The fact, if it has this value.
  const Fact* When(const std::string& target, const std::string& value) const {
    const Fact* fact = facts_.Find(target);
    return fact != nullptr && fact->text() == value ? fact : nullptr;
  }

  // Keeps a value that the field already has. Null sources are passed over.
  void Set(const std::string& field, const std::string& value,
           const std::vector<const Fact*>& sources, const std::string& note = "") {
    if (Has(field)) return;
    std::vector<std::string> names;
    for (const Fact* fact : sources) {
      if (fact == nullptr) continue;
      used_.insert(fact->key);
      names.push_back(facts_.keys()[fact->key].name);
    }
    if (!note.empty()) names.push_back(note);
    result_.fields[field] = {value, absl::StrJoin(names, ", ")};
  }

  void Ask(const std::string& field, const std::string& what) {
    if (Has(field)) return;
    Set(field, JsonText(std::string(kFillIn)), {}, what);
    result_.remarks.push_back(absl::StrCat("fill in: ", field, ": ", what));
  }

  void DeriveInputs() {
    // With the model's own left out, another model.path brings its tokenizer along.
    const Fact* tokenizer = facts_.Find("tokenizer");
    if (tokenizer != nullptr && When("model.path", tokenizer->text()) == nullptr) {
      Set("model.tokenizer", JsonText(tokenizer->text()), {tokenizer});
    }
    if (const Fact* column = facts_.Find("text_column"); column && column->text() != "text") {
      Set("data.columns.text", JsonText(column->text()), {column});
    }
    const Fact* dataset = facts_.Find("dataset");
    if (dataset == nullptr) return;
    std::string path = dataset->text();
    std::error_code ignored;
    const bool is_local =
        std::filesystem::exists(path, ignored) || path.starts_with('/') || path.starts_with('.');
    if (!is_local && !IsHubId(path)) {
      facts_.NotSupported(*dataset, "give its files, or hf://datasets/OWNER/NAME, in data.train");
      return;
    }
    const Fact* subset = facts_.Find("subset");
    if (subset != nullptr && subset->text() != "default") path += "/" + subset->text();
    Set("data.train", "[" + JsonText(is_local ? path : "hf://datasets/" + path) + "]",
        {dataset, subset, facts_.Find("split")});
  }

  void DeriveLength() {
    const Fact* epochs = Positive("epochs");
    if (const Fact* steps = Positive("steps")) {
      Set("training.steps", steps->text(), {steps});
    } else if (epochs != nullptr) {
      Set("training.epochs", WholeText(std::ceil(epochs->number())), {epochs});
      if (epochs->number() != std::ceil(epochs->number())) {
        facts_.NotSupported(*epochs,
                            "epochs are whole, so it is rounded up; or set training.steps");
      }
    } else if (facts_.of_trainer()) {
      Set("training.epochs", "3", {}, kTrainerDefault);
    }
  }

  void DeriveBatch() {
    if (const Fact* whole = Positive("batch"))
      Set("training.batch_samples", whole->text(), {whole});
    const Fact* each = Positive("rank_batch");
    const Fact* accumulation = Positive("accumulation");
    if (each == nullptr && accumulation == nullptr && !facts_.of_trainer()) return;
    const Fact* ranks = Positive("resources.ranks");
    const double samples = (each ? each->number() : 8) *
                           (accumulation ? accumulation->number() : 1) *
                           (ranks ? ranks->number() : 1);
    const std::string note =
        absl::StrCat(each ? "" : "the Trainer's 8 a device", each || ranks ? "" : ", ",
                     ranks ? "" : "times your GPUs if you had several");
    Set("training.batch_samples", WholeText(samples), {each, accumulation, ranks}, note);
  }

  void DeriveOptimizer() {
    // DeepSpeed's scheduler sets the rate, whatever its optimizer was given.
    if (const Fact* peak = facts_.Find("peak_rate")) {
      if (const Fact* old = facts_.Find("optimizer.learning_rate")) used_.erase(old->key);
      result_.fields.erase("optimizer.learning_rate");
      Set("optimizer.learning_rate", peak->text(), {peak});
    }
    for (const char* target : {"deepspeed_schedule", "schedule"}) {
      const Fact* fact = facts_.Find(target);
      if (fact == nullptr) continue;
      Set("optimizer.schedule", JsonText(fact->text() == "flat" ? "constant" : fact->text()),
          {fact});
    }
    if (facts_.of_trainer()) {
      Set("optimizer.learning_rate", "5e-05", {}, kTrainerDefault);
      Set("optimizer.schedule", JsonText("linear"), {}, kTrainerDefault);
      Set("optimizer.weight_decay", "0", {}, kTrainerDefault);
    } else if (facts_.Find("deepspeed_optimizer") != nullptr) {
      Set("optimizer.learning_rate", "0.001", {}, "DeepSpeed's default");
      Set("optimizer.schedule", JsonText("constant"), {}, "DeepSpeed's default");
      Set("optimizer.weight_decay", "0", {}, "DeepSpeed's default");
    }
  }

  void DeriveWarmup() {
    const Fact* scheduler = facts_.Find("deepspeed_schedule");
    // The Trainer's `constant` ignores the warm-up.
    if (scheduler == nullptr && When("schedule", "flat") != nullptr) return;
    if (const Fact* steps = Positive("warmup"); steps != nullptr && steps->number() >= 1) {
      Set("optimizer.warmup_steps", WholeText(steps->number()), {steps});
    } else if (const Fact* ratio = steps != nullptr ? steps : Positive("warmup_ratio")) {
      Set("optimizer.warmup_ratio", ratio->text(), {ratio});
    } else {
      return;
    }
    if (scheduler != nullptr && facts_.Find("warmup_shape") == nullptr) {
      facts_.NotSupported(*scheduler, "its warm-up is logarithmic, and the spec's is linear");
    }
  }

  void DerivePrecision() {
    const Fact* fp8 = When("mixed_precision", "fp8");
    const Fact* msamp = When("msamp", "true");
    if (fp8 != nullptr && msamp == nullptr) msamp = When("fp8_backend", "msamp");
    if (fp8 != nullptr || msamp != nullptr) Set("precision.compute", JsonText("fp8"), {fp8, msamp});
    if (msamp != nullptr) Set("precision.communication", JsonText("fp8"), {msamp});
    if (const Fact* level = facts_.Find("msamp_level"); level != nullptr && msamp != nullptr)
      Set("precision.level", JsonText(level->text()), {level});
    for (const auto& [backend, scaling] : {std::pair{"te", "delayed"}, {"ao", "current"}}) {
      const Fact* fact = When("fp8_backend", backend);
      if (fact != nullptr) Set("precision.fp8.scaling", JsonText(scaling), {fact});
    }
    for (const char* format : {"bf16", "fp16"}) {
      for (const Fact* fact : {When(format, "true"), When("mixed_precision", format)}) {
        if (fact != nullptr) Set("precision.compute", JsonText(format), {fact});
      }
    }
    if (const Fact* fact = When("deterministic", "true"))
      Set("training.deterministic", "true", {fact});
  }

  void DeriveLossScale() {
    if (When("fp16", "true") == nullptr && When("mixed_precision", "fp16") == nullptr) return;
    if (const Fact* fixed = Positive("static_scale")) {
      Set("precision.loss_scale.initial", fixed->text(), {fixed});
      Set("precision.loss_scale.floor", fixed->text(), {fixed});
      Set("precision.loss_scale.window", "1000000000", {fixed}, "so that the scale stays");
    }
    if (const Fact* power = facts_.Find("scale_power")) {
      Set("precision.loss_scale.initial", NumberText(std::exp2(std::min(power->number(), 100.0))),
          {power});
    }
    for (const std::string name : {"window", "hysteresis", "floor"}) {
      if (const Fact* fact = Positive("scale_" + name))
        Set("precision.loss_scale." + name, fact->text(), {fact});
    }
  }

  void DeriveSharding() {
    if (const Fact* fsdp = facts_.Find("fsdp_options")) {
      const std::set<std::string> words = absl::StrSplit(absl::AsciiStrToLower(fsdp->text()), ' ');
      for (const char* name :
           {"full_shard", "shard_grad_op", "no_shard", "hybrid_shard", "hybrid_shard_zero2"}) {
        if (words.contains(name)) Set("sharding.strategy", JsonText(name), {fsdp});
      }
      if (words.contains("true")) Set("sharding.strategy", JsonText("full_shard"), {fsdp});
      if (words.contains("offload")) Set("memory.offload.weights", JsonText("host"), {fsdp});
    }
    if (const Fact* kind = facts_.Find("distribution")) {
      Set("sharding.strategy", JsonText(kind->text()), {kind});
    }
  }

  void DeriveEval() {
    if (const Fact* percent = Positive("eval_percent"); percent != nullptr && !Has("data.eval")) {
      Set("data.eval_fraction", NumberText(percent->number() / 100), {percent});
    }
    if (const Fact* never = When("eval_strategy", "no")) Set("eval.every_steps", "0", {never});
    const Fact* steps = Positive("eval_steps");
    if (steps == nullptr || Has("eval.every_steps")) return;
    if (steps->number() < 1) {
      facts_.NotSupported(*steps, "set eval.every_steps to a number of steps, not to a share");
      return;
    }
    const bool has_data = Has("data.eval") || Has("data.eval_fraction");
    Set("eval.every_steps", WholeText(steps->number()), {steps, facts_.Find("eval_strategy")},
        has_data ? "" : "once you set data.eval or data.eval_fraction");
  }

  void DeriveCheckpoints() {
    if (const Fact* never = When("save_strategy", "no"))
      return Set("checkpoint.every_steps", "0", {never});
    if (const Fact* limit = Positive("save_limit")) Set("checkpoint.keep", limit->text(), {limit});
    if (const Fact* steps = Positive("save_steps"); steps != nullptr && steps->number() >= 1) {
      Set("checkpoint.every_steps", WholeText(steps->number()),
          {steps, facts_.Find("save_strategy")});
    } else if (steps != nullptr) {
      facts_.NotSupported(*steps,
                          "set checkpoint.every_steps to a number of steps, not to a share");
    }
  }

  void ListRemarks(bool supported) {
    for (size_t i = 0; i < facts_.keys().size(); ++i) {
      const std::optional<Remark>& own = facts_.remark(i);
      if (!own && used_.contains(i)) continue;
      const Remark remark = own.value_or(Remark{true, "it changes nothing beside the other keys"});
      if (remark.supported != supported) continue;
      const ForeignKey& key = facts_.keys()[i];
      result_.remarks.push_back(absl::StrCat(supported ? "not needed: " : "not supported: ",
                                             key.place, ": ", key.name, ": ", remark.reason));
    }
  }

  Facts facts_;
  // The keys that some field came from.
  std::set<size_t> used_;
  Translation result_;
};

}  // namespace

absl::StatusOr<Translation> Translate(std::vector<ForeignKey> keys) {
  OCTET_ASSIGN_OR_RETURN(Facts facts, Facts::Gather(std::move(keys)));
  return Translator(std::move(facts)).Run();
}

}  // namespace octet::client
