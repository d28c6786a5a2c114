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

// Samples packed into rows, on the device. Padding rows have the token -1, and hold zeros in every
// layer.
struct MicroBatch {
  const Tensor& operator[](BatchInput input) const { return inputs[static_cast<size_t>(input)]; }
  Tensor& operator[](BatchInput input) { return inputs[static_cast<size_t>(input)]; }
  int64_t rows() const { return (*this)[BatchInput::kTokens].rows; }

  ops::Packing packing;
  int64_t targets = 0;
  // How many of them each sample has.
  std::vector<int32_t> sample_targets;
  //   kTokens, kPositions               one for each row
  //   kRowsByToken, kTokenGroups        the RowGroups of the tokens that are trained
  //   kRowsByPosition, kPositionGroups  the same for positions, if those are learned
  //   kTokenTypes, kRowsByType, kTypeGroups  the same for token types, if the model has them
  //   kNoise                            a RowNoise for each token, or for none
  //   kTargetRows, kLabels              the rows that predict a target and their labels, then -1
  //   kTargetOfRow                      for each row, its place in kTargetRows, or -1
  //   kTargetWeights                    a float for each of kTargetRows, or for none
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
                   const BatchSettings& settings);

  // The result is good until the next call.
  MicroBatch Load(const Dataset& dataset, std::span<const int64_t> samples,
                  const StepNoise& noise = {});
  // One sample, for whose last row alone the head runs.
  MicroBatch LoadPrompt(std::span<const int32_t> tokens);
  // Gives the last loaded batch a weight for each target.
  void LoadWeights(std::span<const float> weights, MicroBatch& batch);

 private:
  // Appends to the copy, padded with -1 to `size`, and returns where it will be on the device.
  Tensor Stage(const std::vector<int32_t>& values, int64_t size);
  // Leaves out the rows whose index is `skipped`.
  ops::RowGroups StageGroups(const std::vector<int32_t>& indices, int32_t skipped);
  // `target_of_row` is as in a MicroBatch.
  ops::RoutingSums StageRouting(const std::vector<int32_t>& target_of_row);
  // Returns the number of rows.
  int64_t UploadNoise(const Dataset& dataset, std::span<const int64_t> samples,
                      const StepNoise& noise);

  Backend& backend_;
  BatchSettings settings_;
  Tensor device_;
  ops::RowNoise* noise_;
  float* weights_;
  Tensor routing_;
  std::vector<int32_t> staged_;
  std::vector<int32_t> starts_;
};

}  // namespace octet
