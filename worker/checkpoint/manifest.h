#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "kernels/device/dtype.h"
#include "worker/graph/parameter.h"
#include "worker/graph/slice.h"
#include "worker/graph/state.h"

// What a checkpoint says about itself. docs/checkpoints.md describes the format.
namespace octet {

// Version 2 adds frozen parameters, 3 adapters, and 4 slices. The lowest that will do is written.
inline constexpr int kCheckpointFormatVersion = 4;
inline constexpr const char* kManifestFile = "manifest.json";

// The evaluation with the lowest loss so far. Of equal ones, the first.
struct BestStep {
  // 0: the weights that the job started from.
  int64_t step = 0;
  double loss = 0;
  // How many that is the mean of.
  int64_t targets = 0;
  int64_t evaluations_since = 0;
};

// How far a job has come.
struct Position {
  // The last one that ran.
  int64_t step = 0;
  // That step's epoch, from 0, and how many of the epoch's samples have been used.
  int64_t epoch = 0;
  int64_t samples = 0;
  int64_t skips_in_a_row = 0;
  std::optional<BestStep> best;
};

struct SavedParameter {
  int64_t rows = 0;
  int64_t cols = 0;
  // At least one. The first names the parameter.
  std::vector<ParameterPart> parts;
  // By StateKind.
  std::array<DType, kStateKinds.size()> formats{};
  // One that is frozen has no moments.
  bool trained = true;
  // If it was split over a tensor or expert group. Each is then stored as a matrix of its own.
  std::vector<Slice> slices;

  bool Has(StateKind kind) const { return trained || kind == StateKind::kWeight; }
};

struct SavedFile {
  std::string name;
  int64_t bytes = 0;
  // As ContentHash's.
  std::string checksum;
};

// What a checkpoint of adapters depends on and does not hold.
struct AdapterBase {
  // As PretrainedWeights::hash, or empty for random weights.
  std::string weights_hash;
  // As ParameterTable's.
  double adapter_scale = 0;
};

struct Manifest {
  Position position;
  // Measured after the step.
  std::optional<double> eval_loss;
  Counters counters;
  std::vector<SavedParameter> parameters;
  std::vector<SavedFile> files;
  // With it, only the parameters that train are listed.
  std::optional<AdapterBase> base;
};

// Its word in manifests and in the names of tensors.
const char* NameOf(StateKind kind);

// The name of the tensor that holds a parameter's state from `offset` on is this and the offset.
// That of its scales has kScalesSuffix after that. `slice` counts only if the parameter has any.
std::string PiecePrefix(const SavedParameter& parameter, StateKind kind, int slice);
inline constexpr const char* kScalesSuffix = ".scales";

// A manifest's text with its checksum filled in, which is that of the text with zeros there.
std::string Sealed(std::string text);
std::string ManifestText(const Manifest& manifest);
// DataLoss if it is damaged, and FailedPrecondition if a newer version wrote it.
absl::StatusOr<Manifest> ParseManifest(std::string_view text);
// The same for a checkpoint's folder, with the file's name in the message.
absl::StatusOr<Manifest> ReadManifest(const std::filesystem::path& checkpoint);

// A failure to read a checkpoint's file as DataLoss, unless it is only a matter of permissions.
absl::Status AsDamage(const absl::Status& status);

}  // namespace octet
