#include "worker/checkpoint/manifest.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "common/content_hash.h"
#include "common/files.h"
#include "common/json_object.h"
#include "common/version.h"

namespace octet {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, step, epoch, samples, skips_in_a_row)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BestStep, step, loss, targets, evaluations_since)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScaleState, scale, steps_since_overflow, overflows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Counters, updates, loss_scale, amax_histories)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ParameterPart, name, shape, offset, transposed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavedFile, name, bytes, checksum)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AdapterBase, weights_hash, adapter_scale)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Range, first, count)

namespace {

using nlohmann::json;

constexpr std::array kFormats = {DType::kF32,  DType::kBF16,    DType::kF16,    DType::kE4M3,
                                 DType::kE5M2, DType::kSquare8, DType::kFourth8};
// Keys are written in the order of the alphabet, so this one is the first.
constexpr std::string_view kChecksumKey = "\"checksum\": \"";

json JsonOf(const SavedParameter& parameter) {
  json entry = {{"rows", parameter.rows}, {"cols", parameter.cols}, {"parts", parameter.parts}};
  for (const StateKind kind : kStateKinds) {
    if (!parameter.Has(kind)) continue;
    entry["formats"][NameOf(kind)] = NameOf(parameter.formats[static_cast<size_t>(kind)]);
  }
  if (!parameter.trained) entry["frozen"] = true;
  for (const Slice& slice : parameter.slices)
    entry["slices"].push_back({{"rows", slice.rows}, {"cols", slice.cols}});
  return entry;
}

// Whether the slices differ on this axis alone, and there lie end to end over all but the padding.
bool Tile(const std::vector<Slice>& slices, Ranges Slice::*axis, int64_t length, int64_t padding,
          Ranges Slice::*other_axis, int64_t other_length) {
  Ranges all;
  for (const Slice& slice : slices) {
    if (slice.*other_axis != Ranges{{0, other_length}} || (slice.*axis).empty() ||
        !std::ranges::is_sorted(slice.*axis, {}, &Range::first)) {
      return false;
    }
    std::ranges::copy(slice.*axis, std::back_inserter(all));
  }
  std::ranges::sort(all, {}, &Range::first);
  int64_t end = 0;
  for (const Range& range : all) {
    if (range.first != end || range.count <= 0 || range.count > length - end) return false;
    end = range.end();
  }
  return length - end <= padding;
}

absl::Status ReadSlices(const json& entries, SavedParameter& parameter) {
  std::vector<Slice>& slices = parameter.slices;
  for (const json& entry : entries)
    slices.push_back({entry.at("rows"), entry.at("cols"), parameter.cols});
  if (!slices.empty() &&
      (Tile(slices, &Slice::rows, parameter.rows, kVocabularyMultiple - 1, &Slice::cols,
            parameter.cols) ||
       Tile(slices, &Slice::cols, parameter.cols, 0, &Slice::rows, parameter.rows))) {
    return absl::OkStatus();
  }
  return absl::DataLossError("a parameter's slices do not fit together");
}

absl::StatusOr<SavedParameter> ParameterOf(const json& entry) {
  SavedParameter parameter = {entry.at("rows"), entry.at("cols"), entry.at("parts")};
  parameter.trained = !entry.value("frozen", false);
  if (int64_t size = 0; parameter.parts.empty() || parameter.rows <= 0 || parameter.cols <= 0 ||
                        __builtin_mul_overflow(parameter.rows, parameter.cols, &size)) {
    return absl::DataLossError("a parameter has no parts, or an impossible size");
  }
  for (const StateKind kind : kStateKinds) {
    if (!parameter.Has(kind)) continue;
    const json& name = entry.at("formats").at(NameOf(kind));
    const auto* format =
        std::ranges::find_if(kFormats, [&](DType known) { return name == NameOf(known); });
    if (format == kFormats.end()) return absl::DataLossError("unknown format " + Brief(name));
    parameter.formats[static_cast<size_t>(kind)] = *format;
  }
  if (entry.contains("slices")) OCTET_RETURN_IF_ERROR(ReadSlices(entry["slices"], parameter));
  return parameter;
}

// Throws where a field is missing or of another type.
absl::StatusOr<Manifest> ManifestOf(const json& document) {
  Manifest manifest;
  document.at("position").get_to(manifest.position);
  if (document.contains("eval_loss")) manifest.eval_loss = document["eval_loss"].get<double>();
  if (document.contains("base")) manifest.base = document["base"].get<AdapterBase>();
  if (document.contains("best")) manifest.position.best = document["best"].get<BestStep>();
  document.at("counters").get_to(manifest.counters);
  document.at("files").get_to(manifest.files);
  for (const json& entry : document.at("parameters")) {
    OCTET_ASSIGN_OR_RETURN(manifest.parameters.emplace_back(), ParameterOf(entry));
  }
  if (manifest.position.step < 1 || manifest.counters.updates < 0) {
    return absl::DataLossError("its step is impossible");
  }
  for (const auto& [role, histories] : manifest.counters.amax_histories) {
    for (const std::vector<float>& history : histories) {
      if (std::ranges::all_of(history, [](float amax) { return std::isfinite(amax); })) continue;
      return absl::DataLossError("an amax is not finite");
    }
  }
  for (const SavedFile& file : manifest.files) {
    if (file.name.find('/') == std::string::npos) continue;
    return absl::DataLossError("it lists a file outside its folder: " + Brief(file.name));
  }
  return manifest;
}

int VersionFor(const Manifest& manifest) {
  const auto is_whole = [](const SavedParameter& each) { return each.slices.empty(); };
  if (!std::ranges::all_of(manifest.parameters, is_whole)) return 4;
  if (manifest.base) return 3;
  return std::ranges::all_of(manifest.parameters, &SavedParameter::trained) ? 1 : 2;
}

}  // namespace

const char* NameOf(StateKind kind) {
  constexpr std::array kNames = {"weight", "first_moment", "second_moment"};
  return kNames[static_cast<size_t>(kind)];
}

std::string PiecePrefix(const SavedParameter& parameter, StateKind kind, int slice) {
  return absl::StrCat(NameOf(kind), "/", parameter.parts.front().name,
                      parameter.slices.empty() ? "" : absl::StrCat("#", slice), "@");
}

std::string Sealed(std::string text) {
  const size_t key = text.find(kChecksumKey);
  if (key == std::string::npos) return "";
  const size_t place = key + kChecksumKey.size();
  text.replace(place, ContentHash::kDigits, ContentHash::kDigits, '0');
  ContentHash hash;
  hash.Add(text);
  return text.replace(place, ContentHash::kDigits, hash.Hex());
}

std::string ManifestText(const Manifest& manifest) {
  json document = {{"checksum", std::string(ContentHash::kDigits, '0')},
                   {"format_version", VersionFor(manifest)},
                   {"written_by", absl::StrCat("octet ", Version())},
                   {"position", manifest.position},
                   {"counters", manifest.counters},
                   {"parameters", json::array()},
                   {"files", manifest.files}};
  if (manifest.base) document["base"] = *manifest.base;
  if (manifest.eval_loss && std::isfinite(*manifest.eval_loss)) {
    document["eval_loss"] = *manifest.eval_loss;
  }
  if (manifest.position.best) document["best"] = *manifest.position.best;
  for (const SavedParameter& parameter : manifest.parameters) {
    document["parameters"].push_back(JsonOf(parameter));
  }
  return Sealed(document.dump(1) + "\n");
}

absl::StatusOr<Manifest> ParseManifest(std::string_view text) {
  const absl::StatusOr<json> document = ParseJsonObject(text);
  if (!document.ok()) return AsDamage(document.status());
  // Before the checksum, which a later version may compute differently.
  const json version = document->value("format_version", json());
  if (version.is_number_unsigned() && version > kCheckpointFormatVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("it has format version ", version.dump(), ", and this Octet reads up to ",
                     kCheckpointFormatVersion, "; use the newer Octet that wrote it"));
  }
  if (Sealed(std::string(text)) != text) return absl::DataLossError("it fails its checksum");
  try {
    return ManifestOf(*document);
  } catch (const json::exception& error) {
    return absl::DataLossError(error.what());
  }
}

absl::StatusOr<Manifest> ReadManifest(const std::filesystem::path& checkpoint) {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(checkpoint / kManifestFile);
  if (!file.ok()) return AsDamage(file.status());
  absl::StatusOr<Manifest> manifest = ParseManifest(file->bytes());
  if (!manifest.ok()) return At((checkpoint / kManifestFile).string(), manifest.status());
  return manifest;
}

absl::Status AsDamage(const absl::Status& status) {
  if (status.ok() || absl::IsPermissionDenied(status)) return status;
  // The advice that follows is for files which a user supplies.
  return absl::DataLossError(status.message().substr(0, status.message().rfind("; ")));
}

}  // namespace octet
