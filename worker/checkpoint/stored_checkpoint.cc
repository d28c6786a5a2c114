#include "worker/checkpoint/stored_checkpoint.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "common/content_hash.h"
#include "common/work_count.h"
#include "kernels/device/blocks.h"
#include "kernels/device/transfer.h"
#include "worker/checkpoint/numbered.h"
#include "worker/checkpoint/safetensors_writer.h"
#include "worker/checkpoint/stored_part.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kChunkValues = 1024 * kBlockValues;

absl::StatusOr<Tensor> ViewOf(const SafetensorsReader& file, const std::string& name,
                              DType format) {
  const StoredTensor& stored = file.tensors().at(name);
  Tensor tensor = {const_cast<char*>(stored.bytes.data()), format, 1,
                   std::ssize(stored.bytes) / SizeOf(format)};
  bool sound = stored.dtype_name == StoredNameOf(format);
  if (const auto scales = file.tensors().find(name + kScalesSuffix);
      scales != file.tensors().end()) {
    const std::string_view bytes = scales->second.bytes;
    tensor.scales = reinterpret_cast<float*>(const_cast<char*>(bytes.data()));
    sound &= scales->second.dtype == DType::kF32 && std::ssize(bytes) == tensor.Scales().bytes();
  }
  if (sound) return tensor;
  return absl::DataLossError(
      absl::StrCat(file.path().string(), ": tensor ", name, " is not as the manifest says"));
}

std::vector<float> Decoded(const Tensor& source) {
  // The file's scales may lie at any alignment.
  const Tensor scales = source.Scales();
  std::vector<float> factors(scales.size());
  Tensor aligned = source;
  if (scales) {
    Decode(DType::kF32, scales.data, scales.size(), factors.data());
    aligned.scales = factors.data();
  }
  std::vector<float> values(source.size());
  DecodeStored(aligned, values.data());
  return values;
}

void Copy(Backend& backend, const Tensor& source, const Tensor& target) {
  const Tensor scales = source.Scales();
  if (source.dtype != target.dtype || scales.size() != target.Scales().size())
    return UploadFloats(backend, Decoded(source), target);
  backend.Upload(source.data, source.bytes(), target.data);
  if (scales) backend.Upload(scales.data, scales.bytes(), target.scales);
}

void CopyPieces(Backend& backend, std::span<const Shard> pieces, const Shard& target) {
  for (const Shard& piece : pieces) {
    const int64_t end = std::min(piece.end(), target.end());
    for (int64_t begin = std::max(piece.offset, target.offset); begin < end;
         begin += kChunkValues) {
      const int64_t limit = std::min(begin + kChunkValues, end);
      Copy(backend, piece.Within(begin, limit).values, target.Within(begin, limit).values);
      NoteWork();
    }
  }
}

// Writes those of the whole parameter's values from `first` on that a stored slice has.
void ReadFrom(const Slice& slice, std::span<const Shard> pieces, int64_t first,
              std::span<float> values) {
  const int64_t begin = slice.ValuesBefore(first);
  const int64_t end = slice.ValuesBefore(first + std::ssize(values));
  for (const Shard& piece : pieces) {
    if (piece.end() <= begin || piece.offset >= end) continue;
    const Shard blocks = piece.Within(begin / kBlockValues * kBlockValues, end);
    const std::vector<float> decoded = Decoded(blocks.values);
    slice.ForEachRun(std::max(begin, blocks.offset), blocks.end(),
                     [&](int64_t at, int64_t whole, int64_t count) {
                       std::copy_n(&decoded[at - blocks.offset], count, &values[whole - first]);
                     });
  }
}

// Each part in words, by its name.
template <typename Parameters>
std::map<std::string, std::string> Describe(const Parameters& parameters) {
  std::map<std::string, std::string> parts;
  for (const auto& parameter : parameters) {
    for (const ParameterPart& part : parameter.parts) {
      parts[part.name] = ShapeText(part.shape);
    }
  }
  return parts;
}

bool HaveOneLayout(const SavedParameter& saved, const Parameter& own) {
  const auto same = [](const ParameterPart& a, const ParameterPart& b) {
    return a.name == b.name && a.offset == b.offset && a.transposed == b.transposed;
  };
  return saved.rows == own.rows && saved.cols == own.cols &&
         std::ranges::equal(saved.parts, own.parts, same);
}

}  // namespace

absl::StatusOr<StoredCheckpoint> StoredCheckpoint::Open(const fs::path& folder) {
  StoredCheckpoint checkpoint;
  checkpoint.path_ = folder;
  OCTET_ASSIGN_OR_RETURN(checkpoint.manifest_, ReadManifest(folder));
  for (const SavedFile& saved : checkpoint.manifest_.files) {
    absl::StatusOr<SafetensorsReader> file = SafetensorsReader::Open(folder / saved.name);
    if (!file.ok()) return AsDamage(file.status());
    checkpoint.files_.push_back(*std::move(file));
    NoteWork();
  }
  for (const SavedParameter& parameter : checkpoint.manifest_.parameters) {
    std::vector<Slice> slices = parameter.slices;
    if (slices.empty()) slices = {Slice::Whole(parameter.rows, parameter.cols)};
    for (int index = 0; index < std::ssize(slices); ++index) {
      StoredSlice& stored =
          checkpoint.slices_[parameter.parts.front().name].emplace_back(StoredSlice{slices[index]});
      for (const StateKind kind : kStateKinds) {
        if (!parameter.Has(kind)) continue;
        const auto place = static_cast<size_t>(kind);
        OCTET_ASSIGN_OR_RETURN(
            stored.pieces[place],
            checkpoint.FindPieces(PiecePrefix(parameter, kind, index), parameter.formats[place],
                                  stored.slice.size()));
      }
    }
  }
  return checkpoint;
}

absl::StatusOr<std::vector<Shard>> StoredCheckpoint::FindPieces(const std::string& prefix,
                                                                DType format, int64_t size) const {
  std::vector<Shard> pieces;
  for (const SafetensorsReader& file : files_) {
    for (auto entry = file.tensors().lower_bound(prefix);
         entry != file.tensors().end() && entry->first.starts_with(prefix); ++entry) {
      const std::optional<int64_t> offset = NumberAfter(prefix, entry->first);
      if (!offset) continue;
      OCTET_ASSIGN_OR_RETURN(const Tensor values, ViewOf(file, entry->first, format));
      pieces.push_back({values, *offset});
    }
  }
  std::ranges::sort(pieces, {}, &Shard::offset);
  int64_t end = 0;
  size_t joined = 0;
  while (joined < pieces.size() && pieces[joined].offset == end && end % kBlockValues == 0) {
    end = pieces[joined++].end();
  }
  if (joined == pieces.size() && end == size) return pieces;
  return absl::DataLossError(
      absl::StrCat(path_.string(), ": its pieces do not fit together at ", prefix, end));
}

absl::Status StoredCheckpoint::Verify(int rank, int ranks, const ProgressFn& progress) const {
  for (size_t index = rank; index < manifest_.files.size(); index += ranks) {
    const SavedFile& saved = manifest_.files[index];
    const fs::path path = path_ / saved.name;
    int64_t done = 0;
    const absl::StatusOr<std::string> checksum = HashFile(path, kWholeFile, [&](int64_t bytes) {
      progress("verifying the checkpoint", done += bytes, saved.bytes, "bytes");
    });
    if (!checksum.ok()) return AsDamage(checksum.status());
    if (*checksum != saved.checksum) {
      return absl::DataLossError(path.string() + " fails its checksum");
    }
  }
  return absl::OkStatus();
}

absl::Status StoredCheckpoint::CheckSameBase(const ParameterTable& table,
                                             const std::string& base_hash) const {
  const auto refuse = [&](const auto&... why) {
    return absl::FailedPreconditionError(absl::StrCat(path_.string(), why...));
  };
  const std::optional<AdapterBase>& base = manifest_.base;
  if (!base && table.has_adapters()) {
    return refuse(" holds a whole model, and this job trains adapters; to train them over it, ",
                  "export it and name the export in model.path");
  }
  if (!base) return absl::OkStatus();
  if (!table.has_adapters())
    return refuse(" holds only adapters; give this job the same `adapter` settings");
  if (base->weights_hash != base_hash) {
    return refuse(" holds adapters for another base: the weights in model.path are not those that ",
                  "they were trained over; use that model");
  }
  if (base->adapter_scale == table.adapter_scale) return absl::OkStatus();
  return refuse(" holds adapters with the scale ", base->adapter_scale, ", and this job's is ",
                table.adapter_scale, "; keep adapter.rank, adapter.alpha and adapter.rslora");
}

absl::Status StoredCheckpoint::CheckFits(const ParameterTable& table,
                                         const std::string& base_hash) const {
  OCTET_RETURN_IF_ERROR(CheckSameBase(table, base_hash));
  std::vector<Parameter> parameters;
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    if (table.IsInCheckpoints(id)) parameters.push_back(table.all[id]);
  }
  const auto refuse = [&](const std::string& why) {
    return absl::FailedPreconditionError(
        table.has_adapters()
            ? absl::StrCat(path_.string(), " holds other adapters: ", why,
                           "; keep adapter.rank, adapter.targets and adapter.also_train")
            : absl::StrCat(path_.string(), " is of another model: ", why,
                           "; use the model that it was trained from"));
  };
  const auto saved = Describe(manifest_.parameters);
  const auto own = Describe(parameters);
  const auto shape = [](const auto& parts, const std::string& name) {
    return parts.contains(name) ? parts.at(name) : "missing";
  };
  for (const auto* side : {&own, &saved}) {
    for (const auto& [name, ignored] : *side) {
      if (shape(saved, name) == shape(own, name)) continue;
      return refuse(absl::StrCat(name, " is ", shape(saved, name), " there and ", shape(own, name),
                                 table.has_adapters() ? " here" : " in model.path"));
    }
  }
  const auto refuse_freeze = [&](const std::string& why) {
    return absl::FailedPreconditionError(
        absl::StrCat(path_.string(), " was trained with another training.freeze: ", why,
                     "; keep that setting, or start a new job with its model/ as model.path"));
  };
  if (!std::ranges::equal(manifest_.parameters, parameters, HaveOneLayout)) {
    const bool any_frozen = !std::ranges::all_of(manifest_.parameters, &SavedParameter::trained) ||
                            !std::ranges::all_of(parameters, &Parameter::trained);
    constexpr const char* kWhy = "its tensors are grouped differently";
    return any_frozen ? refuse_freeze(kWhy) : refuse(kWhy);
  }
  for (size_t id = 0; id < parameters.size(); ++id) {
    if (parameters[id].trained && !manifest_.parameters[id].trained)
      return refuse_freeze("it has no moments for " + parameters[id].parts.front().name);
  }
  return absl::OkStatus();
}

void StoredCheckpoint::Load(Backend& backend, const Parameter& parameter, StateKind kind,
                            const Slice& slice, const Shard& target) const {
  const std::vector<StoredSlice>& stored = slices_.at(parameter.parts.front().name);
  const auto place = static_cast<size_t>(kind);
  for (const auto& [saved, pieces] : stored) {
    if (saved.rows == slice.rows && saved.cols == slice.cols)
      return CopyPieces(backend, pieces[place], target);
  }
  for (int64_t begin = target.offset; begin < target.end(); begin += kChunkValues) {
    const Shard chunk = target.Within(begin, begin + kChunkValues);
    // What no slice has is padding.
    std::vector<float> values(chunk.values.size());
    slice.ForEachRun(begin, chunk.end(), [&](int64_t at, int64_t whole, int64_t count) {
      for (const auto& [saved, pieces] : stored)
        ReadFrom(saved, pieces[place], whole, std::span(values).subspan(at - begin, count));
    });
    UploadFloats(backend, values, chunk.values);
    NoteWork();
  }
}

}  // namespace octet
