#include "worker/engine/micro_batch.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <utility>

#include "kernels/device/random.h"

namespace octet {
namespace {

// One sample, whose only target is the token after it.
class Prompt final : public Dataset {
 public:
  explicit Prompt(std::span<const int32_t> tokens) : tokens_(tokens) {}

  int64_t size() const override { return 1; }
  int32_t Length(int64_t /*sample*/) const override { return static_cast<int32_t>(tokens_.size()); }
  void Read(int64_t /*sample*/, std::span<int32_t> input_ids,
            std::span<int32_t> labels) const override {
    std::ranges::copy(tokens_, input_ids.begin());
    std::ranges::fill(labels, kIgnoredLabel);
    // The place after the sample, where any token will do.
    labels[tokens_.size()] = 0;
  }

 private:
  std::span<const int32_t> tokens_;
};

int64_t MostStaged(const OpLimits& limits, const BatchSettings& settings) {
  // Nine arrays with an entry for each row, the samples' starts and three ends.
  int64_t count = 9 * limits.rows + limits.samples + 3;
  // Two more, and the bounds of the one group.
  if (settings.token_types) count += 2 * limits.rows + 2;
  return count + (limits.experts > 0 ? limits.samples : 0);
}

}  // namespace

StepNoise StepNoise::ForStep(double neftune_alpha, uint64_t seed, int64_t step, bool dropout) {
  // The seed's other positions go to the initial weights and to stochastic rounding.
  return {static_cast<float>(neftune_alpha), RandomBits(RandomBits(seed, UINT64_MAX - 1), step),
          dropout};
}

MicroBatchLoader::MicroBatchLoader(Backend& backend, Arena& arena, const OpLimits& limits,
                                   const BatchSettings& settings)
    : backend_(backend),
      settings_(settings),
      device_(arena.Take(DType::kI32, 1, MostStaged(limits, settings))),
      noise_(arena.TakeArray<ops::RowNoise>(limits.rows)),
      weights_(arena.TakeArray<float>(limits.rows)),
      routing_(arena.Take(DType::kF32, int64_t{2} * limits.samples, limits.experts)) {}

Tensor MicroBatchLoader::Stage(const std::vector<int32_t>& values, int64_t size) {
  const int64_t begin = std::ssize(staged_);
  staged_.insert(staged_.end(), values.begin(), values.end());
  staged_.resize(begin + size, -1);
  assert(std::ssize(staged_) <= device_.size());
  return device_.Values(begin, size).Shaped(size, 1);
}

ops::RowGroups MicroBatchLoader::StageGroups(const std::vector<int32_t>& indices, int32_t skipped) {
  // A counting sort, because the device waits for a step's first micro-batch.
  std::vector<int32_t> next(indices.empty() ? 0 : std::ranges::max(indices) + 1);
  for (const int32_t index : indices) next[index] += index == skipped ? 0 : 1;
  std::vector<int32_t> starts = {0};
  for (int32_t& count : next) {
    const int32_t begin = starts.back();
    if (count != 0) starts.push_back(begin + std::exchange(count, begin));
  }
  std::vector<int32_t> rows(starts.back());
  for (int32_t row = 0; row < std::ssize(indices); ++row) {
    if (indices[row] != skipped) rows[next[indices[row]]++] = row;
  }
  return {Stage(rows, std::ssize(rows)), Stage(starts, std::ssize(starts))};
}

ops::RoutingSums MicroBatchLoader::StageRouting(const std::vector<int32_t>& target_of_row) {
  const int64_t samples = std::ssize(starts_) - 1;
  std::vector<int32_t> targets(samples);
  for (int64_t sample = 0; sample < samples; ++sample) {
    for (int32_t row = starts_[sample]; row < starts_[sample + 1]; ++row)
      targets[sample] += target_of_row[row] >= 0 ? 1 : 0;
  }
  return {Stage(targets, samples), routing_.Rows(0, samples), routing_.Rows(samples, samples)};
}

int64_t MicroBatchLoader::UploadNoise(const Dataset& dataset, std::span<const int64_t> samples,
                                      const StepNoise& noise) {
  std::vector<ops::RowNoise> rows;
  for (const int64_t sample : samples) {
    const uint64_t key = RandomBits(noise.key, sample);
    int32_t place = 0;
    for (const int32_t length : dataset.SequenceLengths(sample)) {
      if (length == 0) continue;
      const float bound =
          noise.neftune_alpha / std::sqrt(static_cast<float>(length * settings_.embedding_width));
      for (int32_t i = 0; i < length; ++i) rows.push_back({RandomBits(key, place++), bound});
    }
  }

  backend_.Upload(rows.data(), rows.size() * sizeof(ops::RowNoise), noise_);
  return std::ssize(rows);
}

MicroBatch MicroBatchLoader::Load(const Dataset& dataset, std::span<const int64_t> samples,
                                  const StepNoise& noise) {
  std::vector<int32_t> tokens, positions, target_of_row, target_rows, labels, sample_labels;
  std::vector<int32_t> sample_targets;
  const int shift = settings_.masked_lm ? 0 : 1;
  starts_ = {0};
  for (const int64_t sample : samples) {
    const int32_t start = starts_.back();
    const size_t earlier_targets = labels.size();
    tokens.resize(start + dataset.Length(sample));
    // Only a Prompt gives its last row something to predict.
    sample_labels.assign(dataset.Length(sample) + 1, kIgnoredLabel);
    dataset.Read(sample, std::span(tokens).subspan(start), sample_labels);
    // Nothing predicts the first token of a sequence.
    if (shift != 0) sample_labels[dataset.RejectedStart(sample)] = kIgnoredLabel;
    for (const int32_t length : dataset.SequenceLengths(sample)) {
      if (length == 0) continue;
      for (int32_t position = 0; position < length; ++position) {
        const int32_t row = starts_.back() + position;
        const int32_t label = sample_labels[row - start + shift];
        positions.push_back(settings_.FirstPosition(length) + position);
        target_of_row.push_back(label == kIgnoredLabel ? -1 : std::ssize(labels));
        if (label == kIgnoredLabel) continue;
        target_rows.push_back(row);
        labels.push_back(label);
      }
      starts_.push_back(starts_.back() + length);
    }
    sample_targets.push_back(static_cast<int32_t>(labels.size() - earlier_targets));
  }

  const int64_t rows = RoundUp(std::ssize(tokens), backend_.device().row_multiple());
  // The head runs also without a target, since other ranks wait for its gradient.
  const int64_t head_rows =
      RoundUp(std::max<int64_t>(std::ssize(labels), 1), backend_.device().row_multiple());
  staged_.clear();
  using enum BatchInput;
  MicroBatch batch = {{std::ssize(tokens), static_cast<int>(starts_.size()) - 1,
                       Stage(starts_, std::ssize(starts_)), Stage(positions, rows), starts_.data()},
                      std::ssize(labels),
                      std::move(sample_targets)};
  batch[kTokens] = Stage(tokens, rows);
  batch[kPositions] = batch.packing.positions;
  batch[kTargetRows] = Stage(target_rows, head_rows);
  batch[kLabels] = Stage(labels, head_rows);
  batch[kTargetOfRow] = Stage(target_of_row, rows);
  const ops::RowGroups by_token = StageGroups(tokens, settings_.pad_token_id);
  batch[kRowsByToken] = by_token.rows;
  batch[kTokenGroups] = by_token.starts;
  if (settings_.learned_positions) {
    const ops::RowGroups by_position = StageGroups(positions, -1);
    batch[kRowsByPosition] = by_position.rows;
    batch[kPositionGroups] = by_position.starts;
  }
  if (settings_.token_types) {
    const std::vector<int32_t> types(tokens.size(), 0);
    batch[kTokenTypes] = Stage(types, rows);
    const ops::RowGroups by_type = StageGroups(types, -1);
    batch[kRowsByType] = by_type.rows;
    batch[kTypeGroups] = by_type.starts;
  }
  if (routing_.cols > 0) batch.routing = StageRouting(target_of_row);
  batch[kNoise] = {
      .data = noise_,
      .rows = noise.neftune_alpha > 0 || noise.dropout ? UploadNoise(dataset, samples, noise) : 0};
  backend_.Upload(staged_.data(), staged_.size() * sizeof(int32_t), device_.data);
  return batch;
}

MicroBatch MicroBatchLoader::LoadPrompt(std::span<const int32_t> tokens) {
  return Load(Prompt(tokens), {{0}});
}

void MicroBatchLoader::LoadWeights(std::span<const float> weights, MicroBatch& batch) {
  // Those of the padding are never read.
  if (!weights.empty()) backend_.Upload(weights.data(), weights.size_bytes(), weights_);
  batch.largest_weight = LargestMagnitude(weights.data(), std::ssize(weights), 0);
  batch[BatchInput::kTargetWeights] = {weights_, DType::kF32, batch[BatchInput::kLabels].rows, 1};
}

}  // namespace octet
