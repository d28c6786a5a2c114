#include <algorithm>
#include <climits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/printable.h"
#include "common/session.h"
#include "common/spec/adapter.h"
#include "common/spec/choices.h"
#include "common/spec/fields.h"
#include "common/spec/meaning.h"
#include "common/spec/rules.h"
#include "common/spec/size.h"
#include "common/spec/spec.h"

namespace octet {
namespace {

using google::protobuf::FieldDescriptor;

void CheckPlaces(const v1::JobSpec& spec, Rules& rules) {
  const v1::ModelSpec& model = spec.model();
  rules.Require(!model.path().empty(), "model.path",
                "is missing; give a Hugging Face model folder or a Hub id");
  rules.Require(!spec.data().train().empty() || spec.data().synthetic() || spec.has_session(),
                "data.train", "is missing; list the files to train on, or set data.synthetic");
  rules.Require(!spec.output_dir().empty(), "output_dir",
                "is missing; name a folder for the results");
  rules.Text("name", spec.name(), NAME_MAX);
  rules.Path("output_dir", spec.output_dir());
  if (!IsHubId(model.path())) rules.Path("model.path", model.path(), ", or a Hub id (owner/name)");
  if (!model.tokenizer().empty() && model.tokenizer() != kBytesTokenizer &&
      !IsHubId(model.tokenizer())) {
    rules.Path("model.tokenizer", model.tokenizer(), ", a Hub id (owner/name) or `bytes`");
  }
  rules.Text("model.revision", model.revision(), NAME_MAX);
  // A revision becomes a path in the Hub's cache.
  rules.Require(
      !model.has_revision() || (!model.revision().empty() && !model.revision().starts_with('/') &&
                                model.revision().find("..") == std::string::npos),
      "model.revision",
      absl::StrCat("is ", Quoted(model.revision()), "; give a branch, a tag or a commit"));
  rules.Paths("data.train", spec.data().train());
  rules.Paths("data.eval", spec.data().eval());
  if (!spec.resume_from().empty()) rules.Path("resume_from", spec.resume_from());
}

void CheckLabels(const v1::JobSpec& spec, Rules& rules) {
  constexpr size_t kMostLabels = 64;
  rules.Require(spec.labels().size() <= kMostLabels, "labels",
                absl::StrCat("has ", spec.labels().size(), " entries; it may have ", kMostLabels));
  const auto fits = [](char letter) {
    return absl::ascii_isalnum(letter) ||
           std::string_view("._-/").find(letter) != std::string::npos;
  };
  for (const auto& [key, value] : spec.labels()) {
    rules.Require(!key.empty() && key.size() <= 63 && std::ranges::all_of(key, fits), "labels",
                  absl::StrCat("has the name ", Quoted(key),
                               "; use 1 to 63 ASCII letters, digits and any of . _ - /"));
    rules.Text("labels." + key, value, NAME_MAX);
  }
}

void CheckData(const v1::DataSpec& data, Rules& rules) {
  if (!data.chat_template().empty()) rules.Path("data.chat_template", data.chat_template());
  const v1::ColumnsSpec& columns = data.columns();
  std::vector<const FieldDescriptor*> roles;
  columns.GetReflection()->ListFields(columns, &roles);
  for (const FieldDescriptor* role : roles) {
    const std::string name = "data.columns." + role->name();
    const std::string column = columns.GetReflection()->GetString(columns, role);
    rules.Text(name, column, NAME_MAX);
    rules.Require(!column.empty(), name, "is empty; name a column, or remove the key");
  }
  rules.Require(data.train_weights().empty() || data.train_weights_size() == data.train_size(),
                "data.train_weights",
                absl::StrCat("has ", data.train_weights_size(), " numbers and data.train has ",
                             data.train_size(), " entries; give one weight for each entry"));
  for (const double weight : data.train_weights()) {
    rules.Require(weight > 0 && weight <= kLargestFloat, "data.train_weights",
                  absl::StrCat("has ", weight, "; each weight must be a finite number above 0"));
  }
}

// W&B's rules for the name, which are stricter than MLflow's.
void CheckTracking(const v1::TrackingSpec& tracking, Rules& rules) {
  if (!tracking.has_project()) return;
  const std::string& project = tracking.project();
  rules.Text("tracking.project", project, 128);
  rules.Require(!absl::StripAsciiWhitespace(project).empty(), "tracking.project",
                "is empty; name a project, or remove the key");
  rules.Require(!tracking.wandb() || project.find_first_of("/\\#?%:") == std::string::npos,
                "tracking.project",
                absl::StrCat("is ", Quoted(project), "; W&B takes none of / \\ # ? % : in it"));
}

void CheckMemory(const v1::MemorySpec& memory, Rules& rules) {
  const auto size = [&](const char* name, bool given, const std::string& text) {
    rules.Require(!given || text == "auto" || ParseSize(text), name,
                  absl::StrCat("is ", Quoted(text), "; give a size with its unit, such as 12GiB"));
  };
  size("memory.limit", memory.has_limit(), memory.limit());
  size("memory.host_limit", memory.has_host_limit(), memory.host_limit());
  const v1::OffloadSpec& offload = memory.offload();
  if (!offload.dir().empty()) rules.Path("memory.offload.dir", offload.dir());
  rules.Require(offload.activations() != "disk" || !offload.dir().empty(),
                "memory.offload.activations", "is disk; name a folder in memory.offload.dir");
}

void CheckAdapter(const v1::JobSpec& spec, Rules& rules) {
  if (!spec.has_adapter()) return;
  const v1::AdapterSpec& adapter = spec.adapter();
  rules.Whole("adapter.rank", 1, kMostAdapterRank);
  rules.Real(
      "adapter.alpha", [](double value) { return value >= 1e-6 && value <= 1e6; },
      "from 1e-6 to 1e6");
  rules.Real(
      "adapter.dropout", [](double value) { return value >= 0 && value <= 0.999; },
      "from 0 to 0.999");
  for (const auto& [name, modules] : {std::pair("adapter.targets", &adapter.targets()),
                                      std::pair("adapter.also_train", &adapter.also_train())}) {
    for (const std::string& module : *modules) {
      rules.Text(name, module, NAME_MAX);
      rules.Require(!module.empty(), name, "has an empty name; name a module, or remove it");
    }
  }
  if (!adapter.path().empty()) {
    rules.Path("adapter.path", adapter.path());
    rules.Require(
        spec.training().freeze().empty(), "training.freeze",
        "and adapter.path exclude each other, since all of that adapter trains; keep one");
  }
  rules.Require(!spec.model().from_scratch() || spec.data().synthetic(), "model.from_scratch",
                "leaves an adapter no base to be loaded over; remove it, or the `adapter` section");

  const std::string& base = adapter.base();
  const std::string compute = WithDefaults(spec).precision().compute();
  const bool is_unusual = base == "fp32" || base == "fp16";
  rules.Require(
      is_unusual ? compute == base : base != "bf16" || (compute != "fp32" && compute != "fp16"),
      "adapter.base",
      absl::StrCat("is ", base, ", but precision.compute is ", compute,
                   ", and a base that is not quantised has the activations' format; "
                   "change either"));
}

void CheckNumbers(Rules& rules) {
  // The upper bounds keep products of these counts inside 64 bits.
  constexpr int64_t kMostSteps = 1'000'000'000;
  constexpr int64_t kMostRows = 1 << 24;
  rules.Whole("data.seq_len", 2, kMostRows);
  rules.Whole("training.epochs", 1, 1'000'000);
  rules.Whole("training.steps", 1, kMostSteps);
  rules.Whole("training.batch_samples", 1, kMostRows);
  rules.Whole("training.batch_tokens", 1, int64_t{1} << 32);
  rules.Whole("training.micro_batch_tokens", 1, kMostRows);
  rules.Whole("training.seed", 0, INT64_MAX);
  rules.Whole("optimizer.warmup_steps", 0, kMostSteps);
  rules.Whole("precision.fp8.amax_history", 1, 1024);
  rules.Whole("precision.fp8.margin", 0, 16);
  for (const char* name : {"tensor", "pipeline", "context", "expert", "pipeline_chunks"})
    rules.Whole(absl::StrCat("sharding.", name), 1, 128);
  rules.Whole("resources.ranks", 1, 1024);
  rules.Whole("resources.collective_timeout_seconds", 1, 86400);
  rules.Whole("resources.priority", -1000, 1000);
  rules.Whole("resources.min_ranks", 1, 1024);
  rules.Whole("resources.max_restarts", 0, 1'000'000);
  rules.Whole("resources.hang_timeout_seconds", 2, 86400);
  rules.Whole("checkpoint.every_steps", 0, kMostSteps);
  rules.Whole("checkpoint.keep", 1, 1'000'000);
  rules.Whole("precision.loss_scale.window", 1, kMostSteps);
  rules.Whole("precision.loss_scale.hysteresis", 1, 1000);
  rules.Whole("eval.every_steps", 0, kMostSteps);
  rules.Whole("eval.max_tokens", 1, INT64_MAX);
  rules.Whole("eval.patience", 0, kMostSteps);
  rules.Real(
      "training.fractional_epochs", [](double value) { return value > 0 && value <= 1e6; },
      "above 0 and at most 1000000");
  for (const char* name : {"checkpoint.every_epochs", "eval.every_epochs"}) {
    rules.Real(
        name, [](double value) { return value == 0 || value >= 1e-9; }, "0, or at least 1e-9");
  }

  for (const char* name : {"data.eval_fraction", "optimizer.beta1", "optimizer.beta2"}) {
    rules.Real(
        name, [](double value) { return value >= 0 && value < 1; }, "at least 0 and below 1");
  }
  for (const char* name :
       {"training.neftune_alpha", "optimizer.learning_rate", "optimizer.min_learning_rate",
        "optimizer.weight_decay", "optimizer.max_grad_norm", "objective.balance_weight"}) {
    rules.Real(
        name, [](double value) { return value >= 0; }, "at least 0");
  }
  rules.Real(
      "objective.mask_probability", [](double value) { return value > 0 && value <= 1; },
      "above 0 and at most 1");
  rules.Real(
      "optimizer.warmup_ratio", [](double value) { return value >= 0 && value <= 1; },
      "from 0 to 1");
  for (const char* name : {"objective.beta", "optimizer.epsilon", "precision.loss_scale.initial",
                           "precision.loss_scale.floor"}) {
    rules.Real(
        name, [](double value) { return static_cast<float>(value) > 0; }, "above 0, also in FP32");
  }
}

// `spec` has its defaults.
void CheckResults(const v1::JobSpec& spec, Rules& rules) {
  const v1::OptimizerSpec& optimizer = spec.optimizer();
  rules.Require(optimizer.min_learning_rate() <= optimizer.learning_rate(),
                "optimizer.min_learning_rate",
                absl::StrCat("is above optimizer.learning_rate (", optimizer.min_learning_rate(),
                             " against ", optimizer.learning_rate(), "); lower it"));
  rules.Require(optimizer.min_learning_rate() == 0 || optimizer.schedule() != "constant",
                "optimizer.min_learning_rate",
                "is set, but optimizer.schedule is constant and never falls; change either");
  const v1::EvalSpec& eval = spec.eval();
  for (const auto& [name, is_on] : {std::pair("eval.at_start", eval.at_start()),
                                    {"eval.patience", eval.patience() > 0},
                                    {"eval.export_best", eval.export_best()}}) {
    rules.Require(!is_on || HasEvalData(spec), name,
                  "needs something to evaluate; set data.eval or data.eval_fraction");
  }
  rules.Require(eval.patience() == 0 || eval.every_steps() > 0 || eval.every_epochs() > 0,
                "eval.patience",
                "needs evaluations during training; set eval.every_steps or eval.every_epochs");
  rules.Require(!eval.export_best() || HasCheckpoints(spec), "eval.export_best",
                "keeps the best step as a checkpoint, but checkpoint.every_steps is 0; raise that");
}

void RefuseDpo(const v1::JobSpec& spec, const char* reason, Rules& rules) {
  const v1::ObjectiveSpec& objective = spec.objective();
  rules.Require(objective.kind() != "dpo", "objective.kind", absl::StrCat("is dpo, ", reason));
  rules.Require(objective.has_kind() || !objective.has_beta(), "objective.beta",
                absl::StrCat("asks for DPO, ", reason));
}

void CheckSession(const v1::JobSpec& spec, Rules& rules) {
  if (!spec.has_session()) return;
  rules.Whole("session.idle_timeout_seconds", 1, 7 * 24 * 3600);
  rules.Whole("data.seq_len", 2, kMaxCallTokens);
  for (const char* name : {"data.train", "data.synthetic", "checkpoint.every_epochs"}) {
    rules.Require(!IsGiven(spec, name), name,
                  "is set, but a session gets its samples from its client; remove it");
  }
  rules.Require(spec.data().eval_fraction() == 0, "data.eval_fraction",
                "is set, but a session gets its samples from its client; remove it");
  RefuseDpo(spec, "but each call of a session names its loss; remove it", rules);
}

void CheckCombinations(const v1::JobSpec& spec, Rules& rules) {
  for (const auto& [first, second] : kExclusiveFields) {
    rules.Require(!IsGiven(spec, first) || !IsGiven(spec, second), std::string(second),
                  absl::StrCat("and ", std::string(first), " exclude each other; keep one"));
  }
  rules.Require(!spec.data().synthetic() || spec.training().has_steps(), "data.synthetic",
                "has no end and no epochs; set training.steps");
  const std::string& objective = spec.objective().kind();
  if (spec.data().synthetic())
    RefuseDpo(spec, "which needs pairs, and data.synthetic has none; give files in data.train",
              rules);
  const v1::ColumnsSpec& columns = spec.data().columns();
  rules.Require(objective != "causal_lm" || !(columns.has_chosen() || columns.has_rejected()),
                "objective.kind", "is causal_lm, but data.columns names a pair; remove either");

  const v1::PrecisionSpec& precision = spec.precision();
  const v1::LossScaleSpec scale = WithDefaults(spec).precision().loss_scale();
  rules.Require(scale.floor() <= scale.initial(), "precision.loss_scale.floor",
                absl::StrCat("is above precision.loss_scale.initial (", scale.floor(), " against ",
                             scale.initial(), "); lower it"));
  rules.Require(precision.level() != "o3" || spec.sharding().strategy() != "no_shard",
                "precision.level",
                "o3 shards the FP16 weights, but sharding.strategy is no_shard; use o2");
  if (precision.compute() != "fp32") return;
  rules.Require(!precision.has_level(), "precision.level",
                "asks for FP8, but precision.compute is fp32; change either");
  const auto only_fp32 = [&](const char* name, const std::string& format) {
    rules.Require(format.empty() || format == "auto" || format == "fp32", name,
                  absl::StrCat("is ", format,
                               ", but precision.compute fp32 stores only FP32; change either"));
  };
  only_fp32("precision.weights", precision.weights());
  only_fp32("precision.gradients", precision.gradients());
  only_fp32("precision.moments", precision.moments());
  rules.Require(precision.communication() != "bf16" && precision.communication() != "fp8",
                "precision.communication",
                absl::StrCat("is ", precision.communication(),
                             ", but precision.compute fp32 sends only FP32; change either"));
  rules.Require(spec.resources().device() != "cuda", "precision.compute",
                "fp32 runs only on the CPU, but resources.device is cuda; use bf16 or fp8, or "
                "set the device to cpu");
}

}  // namespace

bool IsHubId(std::string_view text) {
  const auto is_name = [](std::string_view part) {
    return !part.empty() && part.size() <= 96 && part[0] != '.' && part[0] != '-' &&
           std::ranges::all_of(part, [](char letter) {
             return absl::ascii_isalnum(letter) || letter == '-' || letter == '_' || letter == '.';
           });
  };
  const size_t slash = text.find('/');
  return slash != std::string_view::npos && is_name(text.substr(0, slash)) &&
         is_name(text.substr(slash + 1));
}

std::optional<SpecProblem> FindProblem(const v1::JobSpec& spec) {
  Rules rules(spec);
  CheckPlaces(spec, rules);
  CheckLabels(spec, rules);
  CheckData(spec.data(), rules);
  CheckTracking(spec.tracking(), rules);
  CheckNumbers(rules);
  for (const auto& [name, choices] : ChoiceFields()) rules.Choice(name, choices);
  CheckMemory(spec.memory(), rules);
  CheckAdapter(spec, rules);
  CheckSession(spec, rules);
  CheckCombinations(spec, rules);
  if (!rules.problem()) CheckResults(WithDefaults(spec), rules);
  return rules.problem();
}

absl::Status ValidateSpec(const v1::JobSpec& spec) {
  const std::optional<SpecProblem> problem = FindProblem(spec);
  return problem ? absl::InvalidArgumentError(problem->message) : absl::OkStatus();
}

}  // namespace octet
