#include "worker/checkpoint/pretrained.h"

#include <algorithm>
#include <cassert>
#include <system_error>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/content_hash.h"
#include "common/work_count.h"
#include "worker/checkpoint/weight_index.h"
#include "worker/models/module_names.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

// True for a broken link too, so that opening it names the fault.
bool IsPresent(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

absl::StatusOr<std::set<std::string>> WeightFileNames(const fs::path& folder) {
  if (IsPresent(folder / kWeightsFile)) return std::set<std::string>{kWeightsFile};
  if (IsPresent(folder / kWeightIndexFile)) return ReadShardNames(folder / kWeightIndexFile);
  if (IsPresent(folder / "pytorch_model.bin") ||
      IsPresent(folder / "pytorch_model.bin.index.json")) {
    return absl::InvalidArgumentError(absl::StrCat(
        folder.string(),
        " has its weights only as pytorch_model.bin; convert them to safetensors by loading the "
        "model in transformers and calling save_pretrained"));
  }
  return absl::NotFoundError(absl::StrCat(
      folder.string(), " has no ", kWeightsFile, " or ", kWeightIndexFile,
      "; add the weights, or set model.from_scratch to true to start from random ones"));
}

bool IsBuffer(const std::string& name) {
  return absl::StrContains(name, "rotary_emb.") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias") || name.ends_with(".position_ids");
}

absl::StatusOr<FoundTensors> ListTensors(const std::vector<SafetensorsReader>& files,
                                         const ModelConfig& config) {
  FoundTensors found;
  for (const SafetensorsReader& file : files) {
    for (const auto& [name, tensor] : file.tensors()) {
      if (IsBuffer(name)) continue;
      const auto [place, is_new] =
          found.emplace(OwnName(name, config.checkpoint), FoundTensor{&tensor, file.path(), name});
      if (!is_new) {
        return absl::InvalidArgumentError(
            absl::StrCat(file.path().string(), ": tensor ", absl::CHexEscape(name), " is also in ",
                         place->second.file, "; download or save the model again"));
      }
    }
  }
  for (const auto& [alias, own] : config.checkpoint.aliases) {
    if (const auto copy = found.extract(alias)) found.emplace(own, copy.mapped());
  }
  return found;
}

absl::Status CheckPart(const ParameterPart& part, const FoundTensor& found) {
  const StoredTensor& tensor = *found.tensor;
  if (!HoldsFloats(tensor)) {
    return absl::InvalidArgumentError(absl::StrCat(found.file, ": tensor ", part.name, " is ",
                                                   tensor.dtype_name,
                                                   "; use a checkpoint in F32, F16 or BF16, or one "
                                                   "that is quantised as its config.json says"));
  }
  if (tensor.shape == part.stored_shape()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(found.file, ": tensor ", part.name, " has the shape ", ShapeText(tensor.shape),
                   " but config.json gives ", ShapeText(part.stored_shape()),
                   "; use the config.json that belongs to these weights"));
}

// For two tensors of the same shape and of formats that decode.
bool HaveEqualValues(const StoredTensor& a, const StoredTensor& b) {
  const DType a_type = a.dtype.value_or(DType::kF32);
  const DType b_type = b.dtype.value_or(DType::kF32);
  if (a_type == b_type) return a.bytes == b.bytes;
  const int64_t cols = a.shape.back();
  std::vector<float> a_row(cols);
  std::vector<float> b_row(cols);
  for (int64_t row = 0; row < a.shape.front(); ++row) {
    Decode(a_type, a.bytes.data() + row * cols * SizeOf(a_type), cols, a_row.data());
    Decode(b_type, b.bytes.data() + row * cols * SizeOf(b_type), cols, b_row.data());
    if (a_row != b_row) return false;
  }
  return true;
}

// Leaves the tied matrix under the embedding's name alone.
absl::Status FoldTiedHead(const ParameterPart& embedding, const std::string& head_name,
                          FoundTensors& found) {
  const auto head = found.extract(head_name);
  if (head.empty()) return absl::OkStatus();
  const FoundTensor& kept = found.emplace(embedding.name, head.mapped()).first->second;
  if (kept.tensor == head.mapped().tensor) return absl::OkStatus();
  OCTET_RETURN_IF_ERROR(CheckPart(embedding, kept));
  OCTET_RETURN_IF_ERROR(CheckPart({head_name, embedding.shape}, head.mapped()));
  if (HaveEqualValues(*kept.tensor, *head.mapped().tensor)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(head.mapped().file, ": tensor ", head_name, " differs from ", embedding.name,
                   " though config.json ties them; set `tie_word_embeddings` to false there"));
}

// A parameter that has a part for each expert, as one tensor. Nothing for any other.
std::optional<ParameterPart> FusedExperts(const Parameter& parameter) {
  const ParameterPart& first = parameter.parts.front();
  if (!parameter.of_experts || first.shape.size() != 2) return std::nullopt;
  const bool is_down = parameter.role == "experts_down";
  const int64_t experts = std::ssize(parameter.parts) / (is_down ? 1 : 2);
  const std::string module = ModuleOf(ModuleOf(ModuleOf(first.name)));
  return ParameterPart{module + (is_down ? ".down_proj" : ".gate_up_proj"),
                       {experts, parameter.rows / experts, parameter.cols}};
}

// transformers gives Mixtral's fused experts another module's name.
absl::Status CheckFusedNames(const FoundTensors& found, const ParameterTable& table,
                             const ModelConfig& config) {
  std::set<std::string> expected;
  for (const Parameter& parameter : table.all)
    expected.insert(FusedExperts(parameter).value_or(parameter.parts.front()).name);
  for (const auto& [name, tensor] : found) {
    if (!name.ends_with(".experts.gate_up_proj") || !config.balance_coefficient ||
        expected.contains(name) || IsOfOtherModule(name, config.checkpoint)) {
      continue;
    }
    return absl::InvalidArgumentError(
        absl::StrCat(tensor.file, ": tensor ", absl::CHexEscape(name),
                     " holds all experts of a layer; load the model in transformers and call "
                     "save_pretrained, which writes a tensor for each"));
  }
  return absl::OkStatus();
}

ParameterPart WithoutAddedRows(ParameterPart part, const ModelConfig& config) {
  part.shape.front() -= config.added_rows;
  return part;
}

// A new token that starts here gets a logit among the others', so the model's output barely moves.
std::vector<float> MeanRow(const StoredTensor& tensor) {
  const DType dtype = tensor.dtype.value_or(DType::kF32);
  const int64_t rows = tensor.shape.front();
  const int64_t cols = tensor.shape.back();
  std::vector<float> values(cols);
  std::vector<double> sums(cols);
  for (int64_t row = 0; row < rows; ++row) {
    Decode(dtype, tensor.bytes.data() + row * cols * SizeOf(dtype), cols, values.data());
    for (int64_t col = 0; col < cols; ++col) sums[col] += values[col];
  }
  for (int64_t col = 0; col < cols; ++col) values[col] = static_cast<float>(sums[col] / rows);
  return values;
}

std::string HashOf(const FoundTensors& found, const ModelConfig& config) {
  std::vector<const FoundTensors::value_type*> tensors;
  for (const auto& entry : found) {
    if (!IsOfOtherModule(entry.first, config.checkpoint)) tensors.push_back(&entry);
  }
  std::vector<std::string> hashes(tensors.size());
#pragma omp parallel for schedule(dynamic)
  for (size_t i = 0; i < tensors.size(); ++i) {
    ContentHash hash;
    hash.Add(tensors[i]->first);
    hash.Add(tensors[i]->second.tensor->bytes);
    hashes[i] = hash.Hex();
    NoteWork();
  }
  ContentHash all;
  for (const std::string& hash : hashes) all.Add(hash);
  return all.Hex();
}

}  // namespace

absl::Status PretrainedWeights::AddPart(const Parameter& parameter, const ParameterPart& part,
                                        const ModelConfig& config, FoundTensors& found) {
  const FoundTensor stored = found.extract(part.name).mapped();
  parts_.emplace(part.name, *stored.tensor);
  names_.emplace(part.name, stored.stored_name);
  if (parameter.kind != ParameterKind::kMatrix && parameter.kind != ParameterKind::kSmallMatrix)
    return CheckPart(part, stored);
  OCTET_ASSIGN_OR_RETURN(const std::optional<QuantizedTensor> quantized,
                         QuantizedTensor::Take(config.quantization, part, stored, found));
  if (quantized) {
    quantized_.emplace(part.name, *quantized);
    return absl::OkStatus();
  }
  if (!config.quantization || !parameter.may_be_quantized) return CheckPart(part, stored);
  return absl::InvalidArgumentError(absl::StrCat(
      stored.file, ": tensor ", part.name,
      " has no scales, though the quantization_config of config.json does not skip its module; ",
      parameter.of_experts ? "transformers 5 does not quantise experts, so use the original model "
                             "and set adapter.base"
                           : "use the config.json that belongs to these weights"));
}

// transformers holds a layer's experts in two tensors, and may save them so. Those have the order
// of the parameter's values, so each part is a run of their bytes.
absl::Status PretrainedWeights::PartFusedExperts(const Parameter& parameter, FoundTensors& found) {
  const std::optional<ParameterPart> fused = FusedExperts(parameter);
  const auto entry = fused ? found.extract(fused->name) : FoundTensors::node_type();
  if (!fused || entry.empty()) return absl::OkStatus();
  const FoundTensor& whole = entry.mapped();
  OCTET_RETURN_IF_ERROR(CheckPart(*fused, whole));
  names_.emplace(fused->name, whole.stored_name);
  const int64_t value_bytes = std::ssize(whole.tensor->bytes) / fused->size();
  for (const ParameterPart& part : parameter.parts) {
    StoredTensor& run = parts_[part.name] = *whole.tensor;
    run.shape = part.shape;
    run.bytes = run.bytes.substr(part.offset * value_bytes, part.size() * value_bytes);
    found.emplace(part.name, FoundTensor{&run, whole.file, whole.stored_name});
  }
  return absl::OkStatus();
}

std::optional<ParameterPart> PretrainedWeights::StoredAsOne(const Parameter& parameter) const {
  std::optional<ParameterPart> fused = FusedExperts(parameter);
  return fused && names_.contains(fused->name) ? fused : std::nullopt;
}

absl::StatusOr<PretrainedWeights> PretrainedWeights::Open(const fs::path& folder,
                                                          const ModelConfig& config,
                                                          const ParameterTable& table,
                                                          bool hashed) {
  PretrainedWeights weights;
  OCTET_ASSIGN_OR_RETURN(const std::set<std::string> names, WeightFileNames(folder));
  for (const std::string& name : names) {
    OCTET_ASSIGN_OR_RETURN(SafetensorsReader file, SafetensorsReader::Open(folder / name));
    weights.files_.push_back(std::move(file));
  }
  OCTET_ASSIGN_OR_RETURN(FoundTensors found, ListTensors(weights.files_, config));
  OCTET_RETURN_IF_ERROR(CheckFusedNames(found, table, config));
  const std::string& head_name = config.checkpoint.head;
  if (config.tied_embeddings) {
    const ParameterPart& embedding = table.all[table.embedding].parts.front();
    OCTET_RETURN_IF_ERROR(FoldTiedHead(WithoutAddedRows(embedding, config), head_name, found));
  }
  if (hashed || table.has_adapters()) weights.hash_ = HashOf(found, config);
  // A head that parts from the embedding starts as its copy.
  if (const auto embedding = found.find(table.all[table.embedding].parts.front().name);
      config.tied_embeddings && table.head != table.embedding && embedding != found.end()) {
    found.emplace(head_name,
                  FoundTensor{embedding->second.tensor, embedding->second.file, head_name});
  }

  const std::string listing =
      folder / (names.contains(kWeightsFile) ? kWeightsFile : kWeightIndexFile);
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    if (table.all[id].is_adapter()) continue;
    OCTET_RETURN_IF_ERROR(weights.PartFusedExperts(table.all[id], found));
    const bool grown = config.added_rows > 0 && (id == table.embedding || id == table.head);
    for (const ParameterPart& part : table.all[id].parts) {
      if (Mxfp4Tensor::IsIn(found, part)) {
        OCTET_ASSIGN_OR_RETURN(const Mxfp4Tensor tensor, Mxfp4Tensor::Take(part, found));
        weights.mxfp4_.emplace(part.name, tensor);
        continue;
      }
      if (!found.contains(part.name)) {
        return absl::InvalidArgumentError(absl::StrCat(
            listing, ": tensor ", part.name, " is missing; ",
            part.name == head_name
                ? "if the head is the embedding, set `tie_word_embeddings` to true in config.json"
                : "use the config.json that belongs to these weights"));
      }
      OCTET_RETURN_IF_ERROR(weights.AddPart(
          table.all[id], grown ? WithoutAddedRows(part, config) : part, config, found));
      if (grown) weights.mean_rows_.emplace(part.name, MeanRow(weights.parts_.at(part.name)));
    }
  }
  for (const auto& [name, extra] : found) {
    if (IsOfOtherModule(name, config.checkpoint)) {
      OCTET_RETURN_IF_ERROR(CheckPart({name, extra.tensor->shape}, extra));
      weights.other_tensors_.emplace(extra.stored_name, *extra.tensor);
      continue;
    }
    return absl::InvalidArgumentError(absl::StrCat(
        extra.file, ": tensor ", absl::CHexEscape(name), " has no place in the ", config.model_type,
        " model of config.json; use the config.json that belongs to these weights"));
  }
  return weights;
}

void PretrainedWeights::Read(const ParameterPart& part, int64_t begin,
                             std::span<float> values) const {
  assert(begin >= 0 && begin + std::ssize(values) <= part.size());
  if (const auto quantized = quantized_.find(part.name); quantized != quantized_.end())
    return quantized->second.Read(begin, values);
  if (const auto mxfp4 = mxfp4_.find(part.name); mxfp4 != mxfp4_.end())
    return mxfp4->second.Read(begin, values);
  const StoredTensor& tensor = parts_.at(part.name);
  const int64_t cols = part.shape.back();
  const int64_t size = std::ssize(tensor.bytes) / SizeOf(tensor.dtype.value_or(DType::kF32));
  const int64_t stored = std::clamp<int64_t>(size - begin, 0, std::ssize(values));
  if (stored > 0) ReadStoredPart(tensor, part, begin, values.first(stored));
  if (stored == std::ssize(values)) return;
  const std::vector<float>& mean = mean_rows_.at(part.name);
  for (int64_t i = stored; i < std::ssize(values); ++i) values[i] = mean[(begin + i) % cols];
}

}  // namespace octet
