#include "worker/engine/inputs.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/spec/spec.h"

namespace octet {
namespace {

constexpr int64_t kDefaultSeqLen = 2048;

absl::Status SettleSeqLen(const ModelConfig& config, v1::DataSpec& data) {
  if (!data.has_seq_len()) data.set_seq_len(std::min(kDefaultSeqLen, config.max_positions));
  if (data.seq_len() <= config.max_positions) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "data.seq_len is %d, but the model's config.json has max_position_embeddings %d; lower "
      "data.seq_len",
      data.seq_len(), config.max_positions));
}

absl::StatusOr<std::filesystem::path> FindTokenizer(const v1::ModelSpec& model,
                                                    const ModelFolder& own,
                                                    const ProgressFn& progress) {
  const std::filesystem::path path = model.tokenizer();
  if (path.empty() || path == model.path()) return own.path;
  if (path == kBytesTokenizer) return path;
  if (std::error_code ignored; path.is_absolute() && is_regular_file(path, ignored)) return path;
  const absl::StatusOr<ModelFolder> folder =
      ResolveModel(path, "", {HubFiles::kTokenizer}, progress);
  if (!folder.ok()) return At("model.tokenizer", folder.status());
  return folder->path;
}

}  // namespace

absl::StatusOr<Inputs> LoadInputs(v1::JobSpec spec, int threads, const ProgressFn& progress) {
  const v1::ModelSpec& source = spec.model();
  OCTET_ASSIGN_OR_RETURN(const ModelFolder model,
                         ResolveModel(source.path(), source.revision(),
                                      {HubFiles::kConfig, HubFiles::kTokenizer}, progress));
  OCTET_ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(model.path / "config.json"));
  OCTET_RETURN_IF_ERROR(SettleSeqLen(config, *spec.mutable_data()));
  OCTET_ASSIGN_OR_RETURN(const std::filesystem::path tokenizer,
                         FindTokenizer(source, model, progress));
  Inputs inputs = {spec, model, tokenizer, config, ParameterTable(config)};

  const DataSettings settings = {spec.data().seq_len(), config.vocab_size, config.eos_token_ids,
                                 tokenizer, threads};
  OCTET_ASSIGN_OR_RETURN(inputs.data, PrepareData(spec, settings, progress));
  if (source.from_scratch()) return inputs;

  OCTET_ASSIGN_OR_RETURN(const ModelFolder weights,
                         ResolveModel(source.path(), model.commit, {HubFiles::kWeights}, progress));
  OCTET_ASSIGN_OR_RETURN(inputs.weights,
                         PretrainedWeights::Open(weights.path, config, inputs.table));
  return inputs;
}

}  // namespace octet
