#include "worker/checkpoint/export.h"

#include <algorithm>
#include <cassert>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "common/files.h"
#include "common/json_object.h"
#include "common/work_count.h"
#include "worker/checkpoint/model_files.h"
#include "worker/checkpoint/peft_adapter.h"
#include "worker/checkpoint/safetensors_writer.h"
#include "worker/checkpoint/weight_index.h"

namespace octet {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

// Parts of a parameter, or a tensor of the source that is copied as it is.
struct Entry {
  TensorDeclaration tensor;
  int64_t bytes = 0;
  ParameterId parameter = kNoParameter;
  std::span<const ParameterPart> parts;
  std::string_view copied;
};
using Shard = std::vector<Entry>;

std::vector<Entry> ListEntries(const ExportSource& source, const ParameterTable& table,
                               DType dtype) {
  std::vector<Entry> entries;
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    if (table.all[id].is_adapter()) continue;
    const Parameter& parameter = table.all[id];
    const auto add = [&](const ParameterPart& stored, std::span<const ParameterPart> parts) {
      const std::string& name =
          source.is_whole() ? source.weights->StoredName(stored) : stored.name;
      entries.push_back(
          {{name, dtype, stored.stored_shape()}, stored.size() * SizeOf(dtype), id, parts});
    };
    if (const auto fused = source.weights ? source.weights->StoredAsOne(parameter) : std::nullopt) {
      add(*fused, parameter.parts);
      continue;
    }
    for (const ParameterPart& part : parameter.parts) add(part, {&part, 1});
  }
  if (!source.is_whole()) return entries;
  for (const auto& [name, stored] : source.weights->other_tensors()) {
    entries.push_back({.tensor = {name, *stored.dtype, stored.shape},
                       .bytes = std::ssize(stored.bytes),
                       .copied = stored.bytes});
  }
  return entries;
}

// A tensor is never split, so one that exceeds `shard_bytes` has a shard to itself.
std::vector<Shard> PlanShards(const std::vector<Entry>& entries, int64_t shard_bytes) {
  std::vector<Shard> shards;
  int64_t left = 0;
  for (const Entry& entry : entries) {
    if (entry.bytes > left) {
      shards.emplace_back();
      left = shard_bytes;
    }
    shards.back().push_back(entry);
    left -= entry.bytes;
  }
  return shards;
}

std::vector<float> Transposed(const std::vector<float>& values, int64_t rows) {
  const int64_t cols = std::ssize(values) / rows;
  std::vector<float> transposed(values.size());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col)
      transposed[col * rows + row] = values[row * cols + col];
  }
  return transposed;
}

absl::Status AppendPart(ParameterId id, const ParameterPart& part, DType dtype,
                        const ReadValues& read, SafetensorsWriter& writer,
                        const std::function<void(int64_t)>& count_bytes) {
  std::vector<float> values;
  std::string bytes;
  // A transpose needs the whole matrix.
  const int64_t batch = part.transposed ? part.rows() * part.shape.back() : kExportChunkValues;
  for (int64_t done = 0; done < part.size(); done += batch) {
    values.resize(std::min(batch, part.size() - done));
    for (int64_t at = 0; at < std::ssize(values); at += kExportChunkValues) {
      const int64_t count = std::min(kExportChunkValues, std::ssize(values) - at);
      OCTET_RETURN_IF_ERROR(
          read(id, part.offset + done + at, std::span(values).subspan(at, count)));
    }
    if (part.transposed) values = Transposed(values, part.rows());
    bytes.resize(values.size() * SizeOf(dtype));
    Encode(values.data(), std::ssize(values), dtype, bytes.data());
    OCTET_RETURN_IF_ERROR(writer.Append(bytes));
    count_bytes(std::ssize(bytes));
  }
  return absl::OkStatus();
}

absl::Status WriteShard(const Shard& shard, DType dtype, const ReadValues& read,
                        const fs::path& path, const std::function<void(int64_t)>& count_bytes) {
  std::vector<TensorDeclaration> tensors;
  for (const Entry& entry : shard) tensors.push_back(entry.tensor);
  OCTET_ASSIGN_OR_RETURN(SafetensorsWriter writer, SafetensorsWriter::Create(path, tensors));
  for (const auto& [tensor, size, parameter, parts, copied] : shard) {
    for (const ParameterPart& part : parts)
      OCTET_RETURN_IF_ERROR(AppendPart(parameter, part, dtype, read, writer, count_bytes));
    if (!parts.empty()) continue;
    OCTET_RETURN_IF_ERROR(writer.Append(copied));
    count_bytes(size);
  }
  return writer.Finish();
}

absl::Status WriteJson(const json& document, const fs::path& path) {
  return WriteFileAtomically(path, document.dump(2) + "\n");
}

absl::Status WriteConfig(const ExportSource& source, const ParameterTable& table, DType dtype,
                         const fs::path& target) {
  OCTET_ASSIGN_OR_RETURN(json config, ParseJsonObject(source.files.at(kModelConfigFile)));
  config["dtype"] = dtype == DType::kF32   ? "float32"
                    : dtype == DType::kF16 ? "float16"
                                           : "bfloat16";
  config["torch_dtype"] = config["dtype"];
  // These point at the source's folder and at code that is not exported.
  config.erase("_name_or_path");
  config.erase("auto_map");
  config.erase("quantization_config");

  json& text = source.is_multimodal() ? config[source.config.checkpoint.text_config_key] : config;
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (text.contains(key)) text[key] = json(config["dtype"]);
  }
  text["vocab_size"] = table.all[table.embedding].parts.front().shape.front();
  if (source.config.tied_embeddings && table.head != table.embedding)
    config["tie_word_embeddings"] = text["tie_word_embeddings"] = false;

  return WriteJson(config, target);
}

}  // namespace

absl::Status ExportModel(const ExportSource& source, const ParameterTable& table, DType dtype,
                         const ReadValues& read, const fs::path& folder, const ProgressFn& progress,
                         int64_t shard_bytes) {
  assert(dtype == DType::kF32 || dtype == DType::kBF16 || dtype == DType::kF16);
  const std::vector<Entry> entries = ListEntries(source, table, dtype);
  int64_t total_bytes = 0;
  int64_t total_values = 0;
  for (const Entry& entry : entries) {
    total_bytes += entry.bytes;
    total_values += entry.bytes / SizeOf(entry.tensor.dtype);
  }
  int64_t done_bytes = 0;
  const auto count_bytes = [&](int64_t bytes) {
    done_bytes += bytes;
    if (progress) progress("exporting the model", done_bytes, total_bytes, "bytes");
  };

  // The weights go first: they are the part that cannot be made again.
  const std::vector<Shard> shards = PlanShards(entries, shard_bytes);
  json index;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shards.size() == 1 ? kWeightsFile
                                                : absl::StrFormat("model-%05d-of-%05d.safetensors",
                                                                  i + 1, shards.size());
    OCTET_RETURN_IF_ERROR(WriteShard(shards[i], dtype, read, folder / name, count_bytes));
    for (const Entry& entry : shards[i]) index["weight_map"][entry.tensor.name] = name;
  }
  if (shards.size() > 1) {
    index["metadata"]["total_parameters"] = total_values;
    index["metadata"]["total_size"] = total_bytes;
    OCTET_RETURN_IF_ERROR(WriteJson(index, folder / kWeightIndexFile));
  }
  for (const auto& [name, bytes] : source.files) {
    OCTET_RETURN_IF_ERROR(name == kModelConfigFile
                              ? WriteConfig(source, table, dtype, folder / name)
                              : WriteFileAtomically(folder / name, bytes));
  }
  return SyncFolder(folder);
}

absl::Status ExportAdapter(const ExportSource& source, const ParameterTable& table,
                           const ReadValues& read, const fs::path& folder) {
  Shard entries;
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    if (!table.all[id].trained) continue;
    for (const ParameterPart& part : table.all[id].parts) {
      entries.push_back(
          {.tensor = {PeftName(part, source.config), DType::kF32, part.stored_shape()},
           .parameter = id,
           .parts = {&part, 1}});
    }
  }
  OCTET_RETURN_IF_ERROR(WriteShard(entries, DType::kF32, read, folder / kAdapterWeightsFile,
                                   [](int64_t) { NoteWork(); }));
  for (const auto& [name, bytes] : source.files)
    OCTET_RETURN_IF_ERROR(WriteFileAtomically(folder / name, bytes));
  return SyncFolder(folder);
}

}  // namespace octet
