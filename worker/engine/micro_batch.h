#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/device/arena.h"
#include "kernels/device/backend.h"
#include "kernels/ops/elementwise.h"
#include "kernels/ops/embedding.h"
#include "worker/data/dataset.h"
#include "worker/graph/graph.h"
#include "worker/graph/slice.h"

namespace octet {

// What NEFTune and dropout draw in a training step. The default is evaluation's: nothing.
struct StepNoise {
  // The noise of a value depends on the seed, the step, the sample and its place there alone.
  static StepNoise ForStep(double neftune_alpha, uint64_t seed, int64_t step, bool dropout = false);

  // Uniform noise on the embeddings of a sample is within this / sqrt(length * hidden size).
  float neftune_alpha = 0;
  uint64_t key = 0;
  bool dropout = false;
};

// Which part of each micro-batch a rank has.
struct BatchShare {
  // The groups' sizes, and the rank's place in them.
  int tensor = 1;
  int tensor_index = 0;
  int context = 1;
  int context_index = 0;
  // The tokens that its slice of the embedding has.
  Range vocabulary = {0, INT32_MAX};
};

// Samples packed into rows, on the device. Padding rows have the token -1, and hold zeros in every
// layer. The rows are cut into equal shares, one for each rank of the tensor and context groups.
struct MicroBatch {
  const Tensor& operator[](BatchInput input) const { return inputs[static_cast<size_t>(input)]; }
  Tensor& operator[](BatchInput input) { return inputs[static_cast<size_t>(input)]; }
  // How many rows of this kind are not padding.
  int64_t LiveRows(RowKind kind) const;

  // Of all rows, and of the rank's share of them.
  ops::Packing packing;
  ops::Packing own_packing;
  // With padding: all, the tensor group's, and the rank's.
  int64_t rows = 0;
  Range group_rows;
  Range own_rows;
  int64_t targets = 0;
  // Which of them are in the tensor group's rows, and how many each sample has.
  Range group_targets;
  std::vector<int32_t> sample_targets;
  // For the rank's rows:
  //   kPositions                        one for each row
  //   kRowsByPosition, kPositionGroups  their RowGroups, if positions are learned
  //   kTokenTypes, kRowsByType, kTypeGroups  the same for token types, if the model has them
  //   kNoise                            a RowNoise for each token, or for none
  // For its tensor group's:
  //   kTokens                           for each row, its place in the rank's vocabulary, or -1
  //   kRowsByToken, kTokenGroups        the RowGroups of those that are trained
  //   kGroupNoise                       as kNoise
  //   kTargetRows, kLabels              the rows that predict a target and their labels, then -1
  //   kTargetOfRow                      for each row, its place in kTargetRows, or -1
  //   kTargetWeights                    a float for each of kTargetRows, or for none
  // kInbox and kOutbox are for what a pass gets from and leaves for other pipeline stages.
  std::array<Tensor, kBatchInputs> inputs;
  // With experts, the tensors that are for each sample.
  ops::RoutingSums routing;
  // The largest magnitude in kTargetWeights.
  float largest_weight = 1;
};

// Packs samples on the host and sends them to the device in one copy.
class MicroBatchLoader {
 public:
  MicroBatchLoader(Backend& backend, Arena& arena, const OpLimits& limits,
                   const BatchSettings& settings, const BatchShare& share = {});

  // The result is good until the next call. It has rows for `least_tokens` too.
  MicroBatch Load(const Dataset& dataset, std::span<const int64_t> samples,
                  const StepNoise& noise = {}, int64_t least_tokens = 0);
  // One sample, for whose last row alone the head runs.
  MicroBatch LoadPrompt(std::span<const int32_t> tokens);
  // Gives the last loaded batch a weight for each of all its targets.
  void LoadWeights(std::span<const float> weights, MicroBatch& batch);

 private:
  // A micro-batch on the host, whole and without padding.
  struct Packed;

  // Also fills `starts_`.
  Packed Pack(const Dataset& dataset, std::span<const int64_t> samples);
  void StageTokens(const Packed& packed, MicroBatch& batch);
  void StagePositions(const Packed& packed, MicroBatch& batch);
  void StageTargets(const Packed& packed, MicroBatch& batch);
  // Appends to the copy, padded with -1 to `size`, and returns where it will be on the device.
  Tensor Stage(const std::vector<int32_t>& values, int64_t size);
  // Leaves out the rows whose index is `skipped` or negative.
  ops::RowGroups StageGroups(const std::vector<int32_t>& indices, int32_t skipped);
  // `target_of_row` is negative for each row of the whole that has no target.
  ops::RoutingSums StageRouting(const std::vector<int32_t>& target_of_row);
  void UploadNoise(const Dataset& dataset, std::span<const int64_t> samples, const StepNoise& noise,
                   MicroBatch& batch);

  Backend& backend_;
  BatchSettings settings_;
  BatchShare share_;
  Tensor device_;
  ops::RowNoise* noise_;
  float* weights_;
  Tensor routing_;
  std::vector<int32_t> staged_;
  std::vector<int32_t> starts_;
  std::vector<int32_t> own_starts_;
};

}  // namespace octet
