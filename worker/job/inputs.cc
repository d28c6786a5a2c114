#include "worker/job/inputs.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/session.h"
#include "worker/checkpoint/model_files.h"
#include "worker/checkpoint/peft_config.h"
#include "worker/checkpoint/weight_index.h"
#include "worker/job/export_files.h"
#include "worker/job/training_options.h"
#include "worker/parallel/model_part.h"
#include "worker/planner/parallel_choices.h"
#include "worker/tokenizer/tokenizer.h"

namespace octet {
namespace {

constexpr int64_t kDefaultSeqLen = 2048;

absl::Status SettleSeqLen(const ModelConfig& config, v1::DataSpec& data) {
  if (!data.has_seq_len()) data.set_seq_len(std::min(kDefaultSeqLen, config.max_positions));
  if (data.seq_len() <= config.max_positions) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "data.seq_len is %d, but the model's config.json has %s %d; lower data.seq_len",
      data.seq_len(), config.positions_key, config.max_positions));
}

absl::Status CheckObjective(const v1::JobSpec& spec, const ModelConfig& config) {
  const std::string& kind = spec.objective().kind();
  const std::string model = absl::StrFormat("this %s model predicts %s", config.model_type,
                                            config.masked_lm ? "masked tokens" : "the next token");
  if (!kind.empty() && kind != "auto" && (kind == "masked_lm") != config.masked_lm) {
    return absl::InvalidArgumentError(
        absl::StrFormat("objective.kind is %s, but %s; remove it", kind, model));
  }
  if (!config.masked_lm || !spec.has_session()) return absl::OkStatus();
  return absl::InvalidArgumentError("a session needs a causal language model, and " + model);
}

absl::Status SettleBalanceWeight(const ModelConfig& config, v1::JobSpec& spec) {
  v1::ObjectiveSpec& objective = *spec.mutable_objective();
  if (config.balance_coefficient) {
    if (!objective.has_balance_weight())
      objective.set_balance_weight(spec.model().from_scratch() ? *config.balance_coefficient : 0);
    return absl::OkStatus();
  }
  if (objective.balance_weight() > 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "objective.balance_weight is set, but this %s model has no experts; remove it",
        config.model_type));
  }
  objective.clear_balance_weight();
  return absl::OkStatus();
}

// The balancing loss is weighted by targets, as cross-entropy is and the other objectives are not.
absl::Status CheckBalancing(const Inputs& inputs) {
  const double weight = inputs.spec.objective().balance_weight();
  if (weight == 0 || !(inputs.data.has_pairs || inputs.spec.has_session())) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "objective.balance_weight is %g, but %s trains without the balancing loss; set it to 0",
      weight, inputs.data.has_pairs ? "DPO" : "a session"));
}

// Replaces `auto`, and says what it has found unless that is the usual.
void SettleObjective(Inputs& inputs) {
  TrainingData& data = inputs.data;
  const std::string kind = data.masking ? "masked_lm" : data.has_pairs ? "dpo" : "causal_lm";
  if (kind != inputs.spec.objective().kind() && kind != "causal_lm") {
    data.notices.push_back(absl::StrFormat(
        "objective.kind: the %s, so it is %s",
        data.masking ? "model predicts masked tokens" : "rows are preference pairs", kind));
  }
  inputs.spec.mutable_objective()->set_kind(kind);
}

absl::StatusOr<std::filesystem::path> FindTokenizer(const v1::ModelSpec& model,
                                                    const ModelFolder& own,
                                                    const ProgressFn& progress) {
  std::filesystem::path path = model.tokenizer();
  if (path.empty() || path == model.path()) return own.path;
  if (path == kBytesTokenizer) return path;
  if (std::error_code ignored; path.is_absolute() && is_regular_file(path, ignored)) return path;
  const absl::StatusOr<ModelFolder> folder =
      ResolveModel(path, "", {HubFiles::kTokenizer}, progress);
  if (!folder.ok()) return At("model.tokenizer", folder.status());
  return folder->path;
}

// An adapter carries new rows of the embedding and the head only if both train whole.
bool MayGrowVocabulary(const ModelConfig& config, const TrainingOptions& options) {
  if (options.adapter.rank == 0) return true;
  // A fault in the options is reported when the model is traced for good.
  const absl::StatusOr<Graph> graph = Trace(config, options);
  if (!graph.ok()) return false;
  const ParameterTable& table = graph->parameters;
  return table.all[table.embedding].trained && table.all[table.head].trained;
}

// Grows the vocabulary to the tokenizer's, and keeps the tokenizer in `settings` for the data.
absl::Status MakeRoomForTokenizer(const TrainingOptions& options, DataSettings& settings,
                                  ModelConfig& config) {
  // Data that is all token ids needs no tokenizer, so a fault in it is reported where text is met.
  settings.loaded_tokenizer = LoadTokenizer(settings).value_or(nullptr);
  if (settings.loaded_tokenizer == nullptr) return absl::OkStatus();
  const int64_t ids = settings.loaded_tokenizer->id_count();
  // The bias of its head cannot grow. An id beyond it is refused where it is met.
  if (config.masked_lm) return absl::OkStatus();
  if (ids > config.vocab_size && !MayGrowVocabulary(config, options)) {
    config.notices.emplace_back(
        "The tokenizer has ids beyond the model's vocab_size. To train on those, name the "
        "embedding and the head in adapter.also_train.");
    return absl::OkStatus();
  }
  OCTET_RETURN_IF_ERROR(At(settings.tokenizer.string(), GrowVocabulary(ids, config)));
  settings.vocab_size = config.vocab_size;
  return absl::OkStatus();
}

std::vector<TokenizerFile> AdapterFiles(const v1::JobSpec& spec) {
  const std::filesystem::path folder = spec.adapter().path();
  if (folder.empty()) return {};
  return {{kAdapterConfigFile, folder / kAdapterConfigFile},
          {kAdapterWeightsFile, folder / kAdapterWeightsFile}};
}

absl::Status HashModelFiles(const FoundModel& model, const v1::JobSpec& spec,
                            std::map<std::string, std::string>& hashes) {
  std::vector<TokenizerFile> files = FindTokenizerFiles(model.data_settings.tokenizer);
  files.push_back({kModelConfigFile, model.folder.path / kModelConfigFile});
  std::ranges::copy(AdapterFiles(spec), std::back_inserter(files));
  for (const auto& [name, path] : files) {
    OCTET_ASSIGN_OR_RETURN(hashes[std::string(kModelFileMark).append(name)], HashFile(path));
  }
  return absl::OkStatus();
}

void WatchWeights(const std::filesystem::path& folder, FileWatch& watch) {
  watch.Add(folder / kWeightsFile);
  watch.Add(folder / kWeightIndexFile);
  // A fault in the index is reported when the weights are opened.
  for (const std::string& shard :
       ReadShardNames(folder / kWeightIndexFile).value_or(std::set<std::string>())) {
    watch.Add(folder / shard);
  }
}

absl::StatusOr<Graph> TraceModel(const FoundModel& model) {
  if (model.adapter == nullptr) return Trace(model.config, model.options);
  OCTET_ASSIGN_OR_RETURN(const Graph base, Trace(model.config));
  OCTET_RETURN_IF_ERROR(At("adapter.path", model.adapter->CheckFits(base.parameters)));
  OCTET_ASSIGN_OR_RETURN(Graph graph, Trace(model.config, model.options));
  OCTET_RETURN_IF_ERROR(CheckSameTargets(*model.adapter, graph.parameters));
  return graph;
}

}  // namespace

absl::StatusOr<FoundModel> FindModel(v1::JobSpec& spec, int threads, const ProgressFn& progress) {
  const v1::ModelSpec& source = spec.model();
  OCTET_ASSIGN_OR_RETURN(const ModelFolder model,
                         ResolveModel(source.path(), source.revision(),
                                      {HubFiles::kConfig, HubFiles::kTokenizer}, progress));
  FileWatch sources;
  sources.Add(model.path / kModelConfigFile);
  OCTET_ASSIGN_OR_RETURN(ModelConfig config, ReadModelConfig(model.path / kModelConfigFile));
  OCTET_RETURN_IF_ERROR(CheckObjective(spec, config));
  OCTET_RETURN_IF_ERROR(SettleBalanceWeight(config, spec));
  OCTET_RETURN_IF_ERROR(SettleSeqLen(config, *spec.mutable_data()));
  OCTET_ASSIGN_OR_RETURN(const std::filesystem::path tokenizer,
                         FindTokenizer(source, model, progress));
  for (const TokenizerFile& file : FindTokenizerFiles(tokenizer)) sources.Add(file.path);
  sources.Add(spec.data().chat_template());
  for (const TokenizerFile& file : AdapterFiles(spec)) sources.Add(file.path);
  std::shared_ptr<const PeftAdapter> adapter;
  if (!spec.adapter().path().empty()) {
    absl::StatusOr<PeftAdapter> opened = PeftAdapter::Open(spec.adapter().path(), config);
    if (!opened.ok()) return At("adapter.path", opened.status());
    adapter = std::make_shared<PeftAdapter>(*std::move(opened));
  }
  OCTET_ASSIGN_OR_RETURN(TrainingOptions options, TrainingOptionsOf(spec, config, adapter.get()));
  DataSettings settings = {spec.data().seq_len(), config.vocab_size, config.eos_token_ids,
                           tokenizer, threads};
  settings.sources = std::move(sources);
  if (spec.has_session()) settings.pairs = Pairs::kNone;
  settings.masked_lm = config.masked_lm;
  if (const std::string& kind = spec.objective().kind(); kind == "dpo" || kind == "causal_lm")
    settings.pairs = kind == "dpo" ? Pairs::kAll : Pairs::kNone;
  if (!spec.data().synthetic())
    OCTET_RETURN_IF_ERROR(MakeRoomForTokenizer(options, settings, config));
  return FoundModel{model, std::move(config), std::move(settings), std::move(options), adapter};
}

absl::StatusOr<Inputs> LoadInputs(v1::JobSpec spec, int threads, const ProgressFn& progress) {
  OCTET_ASSIGN_OR_RETURN(const FoundModel found, FindModel(spec, threads, progress));
  const auto& [model, config, settings, options, adapter] = found;
  Inputs inputs = {
      .spec = spec, .model = model, .config = config, .options = options, .adapter = adapter};
  for (const TokenizerFile& file : AdapterFiles(spec)) inputs.weight_files.Add(file.path);
  OCTET_ASSIGN_OR_RETURN(inputs.graph, TraceModel(found));
  if (const Parallelism named = LeastParallelism(spec); named != Parallelism{})
    OCTET_RETURN_IF_ERROR(SplitModel(inputs.graph, named).status());
  OCTET_ASSIGN_OR_RETURN(inputs.data, PrepareData(spec, settings, progress));
  SettleObjective(inputs);
  OCTET_RETURN_IF_ERROR(CheckBalancing(inputs));
  if (!spec.data().synthetic()) {
    OCTET_ASSIGN_OR_RETURN(inputs.export_files, MakeExportFiles(found, spec, inputs.table(),
                                                                inputs.data, inputs.data.notices));
  }
  OCTET_RETURN_IF_ERROR(HashModelFiles(found, spec, inputs.model_hashes));
  OCTET_RETURN_IF_ERROR(settings.sources.Check());
  inputs.data_settings = settings;
  const v1::ModelSpec& source = spec.model();
  if (source.from_scratch()) return inputs;

  OCTET_ASSIGN_OR_RETURN(const ModelFolder weights,
                         ResolveModel(source.path(), model.commit, {HubFiles::kWeights}, progress));
  WatchWeights(weights.path, inputs.weight_files);
  OCTET_ASSIGN_OR_RETURN(inputs.weights,
                         PretrainedWeights::Open(weights.path, config, inputs.table(),
                                                 /*hashed=*/inputs.data.has_pairs));
  return inputs;
}

Workload WorkloadOf(const Inputs& inputs, const StepPlan& steps,
                    std::span<const int64_t> first_step) {
  if (inputs.spec.has_session()) {
    return {*inputs.data.train, first_step, kMaxCallTokens, kMaxCallTokens / 2,
            inputs.spec.data().seq_len()};
  }
  const int sequences = inputs.data.has_pairs ? 2 : 1;
  const int most = sequences * inputs.spec.data().seq_len();
  int longest = 0;
  for (const Dataset* dataset : {inputs.data.train.get(), inputs.data.eval.get()}) {
    for (int64_t i = 0; dataset != nullptr && i < dataset->size() && longest < most; ++i) {
      longest = std::max(longest, dataset->Length(i));
    }
  }
  return {*inputs.data.train, first_step, steps.max_step_tokens(),
          sequences * steps.max_step_samples(), longest};
}

}  // namespace octet
