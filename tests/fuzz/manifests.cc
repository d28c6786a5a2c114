#include "tests/fuzz/target.h"
#include "worker/checkpoint/manifest.h"

namespace octet::fuzz {
namespace {

// The input is given its checksum, which no mutation would keep right.
absl::Status Parse(std::string_view bytes, const std::filesystem::path&) {
  const absl::StatusOr<Manifest> manifest = ParseManifest(Sealed(std::string(bytes)));
  if (absl::IsDataLoss(manifest.status())) return absl::InvalidArgumentError("damaged");
  OCTET_RETURN_IF_ERROR(manifest.status());
  for (const SavedParameter& parameter : manifest->parameters) {
    OCTET_RETURN_IF_ERROR(Holds(!parameter.parts.empty() && parameter.rows * parameter.cols > 0,
                                "a parameter has a name and a size"));
  }
  const std::string text = ManifestText(*manifest);
  return Holds(ManifestText(ParseManifest(text).value_or(Manifest())) == text,
               "what was read can be written and read again");
}

}  // namespace

Target Manifests() {
  const Manifest manifest = {
      {500, 1, 32, 0},
      2.25,
      {499, {1024, 3, 1}, {{"gradient", {{0.5F, 2}, {}}}}},
      {{2, 8, {{"w", {2, 8}}}, {DType::kBF16, DType::kSquare8, DType::kFourth8}}},
      {{"rank-00000.safetensors", 320, "00ff"}}};
  Manifest split = manifest;
  split.parameters[0].slices = {{{{0, 2}}, {{0, 3}, {6, 2}}, 8}, {{{0, 2}}, {{3, 3}}, 8}};
  return {{ManifestText(manifest), ManifestText(split)}, Parse};
}

}  // namespace octet::fuzz
