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

int64_t MostStaged(const OpLimits& limits, const BatchSettings& settings, const BatchShare& share) {
  // Nine arrays with an entry for each row, the samples' starts and three ends.
  int64_t count = 9 * limits.rows + limits.samples + 3;
  // Two more, and the bounds of the one group.
  if (settings.token_types) count += 2 * limits.rows + 2;
  // The positions and the samples' starts once more, for the rank's own rows.
  if (share.tensor * share.context > 1) count += limits.rows + limits.samples + 1;
  return count + (limits.experts > 0 ? limits.samples : 0);
}

// Those that the range has.
template <typename T>
std::vector<T> Part(const std::vector<T>& values, const Range& range) {
  const Range live = range.Within({0, std::ssize(values)});
  return {values.begin() + live.first, values.begin() + live.end()};
}

// Two matrices of a row for each sample, and room for the first of a whole group.
int64_t RoutingRows(const OpLimits& limits, const BatchShare& share) {
  const int members = std::max(share.tensor, share.context);
  return int64_t{members == 1 ? 2 : 2 + members} * limits.samples;
}

}  // namespace

struct MicroBatchLoader::Packed {
  // For each row.
  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;
  std::vector<int32_t> target_of_row;
  // For each target, and for each sample.
  std::vector<int32_t> labels;
  std::vector<int32_t> sample_targets;
};

int64_t MicroBatch::LiveRows(RowKind kind) const {
  if (kind == RowKind::kTargets) return group_targets.count;
  const Range range = kind == RowKind::kTokens        ? own_rows
                      : kind == RowKind::kTensorGroup ? group_rows
                                                      : Range{0, rows};
  return range.Within({0, packing.tokens}).count;
}

StepNoise StepNoise::ForStep(double neftune_alpha, uint64_t seed, int64_t step, bool dropout) {
  // The seed's other positions go to the initial weights and to stochastic rounding.
  return {static_cast<float>(neftune_alpha), RandomBits(RandomBits(seed, UINT64_MAX - 1), step),
          dropout};
}

MicroBatchLoader::MicroBatchLoader(Backend& backend, Arena& arena, const OpLimits& limits,
                                   const BatchSettings& settings, const BatchShare& share)
    : backend_(backend),
      settings_(settings),
      share_(share),
      device_(arena.Take(DType::kI32, 1, MostStaged(limits, settings, share))),
      noise_(arena.TakeArray<ops::RowNoise>(limits.rows)),
      weights_(arena.TakeArray<float>(limits.rows)),
      routing_(arena.Take(DType::kF32, RoutingRows(limits, share), limits.experts)) {}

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
  const auto counts = [&](int32_t index) { return index >= 0 && index != skipped; };
  for (const int32_t index : indices) {
    if (counts(index)) ++next[index];
  }
  std::vector<int32_t> starts = {0};
  for (int32_t& count : next) {
    const int32_t begin = starts.back();
    if (count != 0) starts.push_back(begin + std::exchange(count, begin));
  }
  std::vector<int32_t> rows(starts.back());
  for (int32_t row = 0; row < std::ssize(indices); ++row) {
    if (counts(indices[row])) rows[next[indices[row]]++] = row;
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
  return {Stage(targets, samples), routing_.Rows(0, samples), routing_.Rows(samples, samples),
          routing_.Rows(2 * samples, routing_.rows - 2 * samples)};
}

void MicroBatchLoader::UploadNoise(const Dataset& dataset, std::span<const int64_t> samples,
                                   const StepNoise& noise, MicroBatch& batch) {
  batch[BatchInput::kNoise] = batch[BatchInput::kGroupNoise] = {.data = noise_};
  if (noise.neftune_alpha == 0 && !noise.dropout) return;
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

  rows = Part(rows, batch.group_rows);
  if (!rows.empty()) backend_.Upload(rows.data(), rows.size() * sizeof(ops::RowNoise), noise_);
  batch[BatchInput::kGroupNoise].rows = std::ssize(rows);
  batch[BatchInput::kNoise] = {.data = noise_ + (batch.own_rows.first - batch.group_rows.first),
                               .rows = batch.LiveRows(RowKind::kTokens)};
}

MicroBatchLoader::Packed MicroBatchLoader::Pack(const Dataset& dataset,
                                                std::span<const int64_t> samples) {
  Packed packed;
  auto& [tokens, positions, target_of_row, labels, sample_targets] = packed;
  std::vector<int32_t> sample_labels;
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
        const int32_t label = sample_labels[starts_.back() + position - start + shift];
        positions.push_back(settings_.FirstPosition(length) + position);
        target_of_row.push_back(label == kIgnoredLabel ? -1 : std::ssize(labels));
        if (label != kIgnoredLabel) labels.push_back(label);
      }
      starts_.push_back(starts_.back() + length);
    }
    sample_targets.push_back(static_cast<int32_t>(labels.size() - earlier_targets));
  }
  return packed;
}

void MicroBatchLoader::StageTokens(const Packed& packed, MicroBatch& batch) {
  const auto own_row = [&](int32_t token) {
    const Range& own = share_.vocabulary;
    return static_cast<int32_t>(token >= own.first && token < own.end() ? token - own.first : -1);
  };
  std::vector<int32_t> tokens = Part(packed.tokens, batch.group_rows);
  std::ranges::transform(tokens, tokens.begin(), own_row);
  batch[BatchInput::kTokens] = Stage(tokens, batch.group_rows.count);
  const ops::RowGroups by_token = StageGroups(tokens, own_row(settings_.pad_token_id));
  batch[BatchInput::kRowsByToken] = by_token.rows;
  batch[BatchInput::kTokenGroups] = by_token.starts;
}

void MicroBatchLoader::StagePositions(const Packed& packed, MicroBatch& batch) {
  using enum BatchInput;
  const int samples = static_cast<int>(starts_.size()) - 1;
  batch.own_packing =
      batch.packing = {std::ssize(packed.tokens), samples, Stage(starts_, samples + 1),
                       Stage(packed.positions, batch.rows), starts_.data()};
  const Range& own = batch.own_rows;
  const std::vector<int32_t> positions = Part(packed.positions, own);
  if (own.count < batch.rows) {
    own_starts_.clear();
    for (const int32_t start : starts_) own_starts_.push_back(own.Within({0, start}).count);
    batch.own_packing = {std::ssize(positions), samples, Stage(own_starts_, samples + 1),
                         Stage(positions, own.count), own_starts_.data()};
  }
  batch[kPositions] = batch.own_packing.positions;
  if (settings_.learned_positions) {
    const ops::RowGroups by_position = StageGroups(positions, -1);
    batch[kRowsByPosition] = by_position.rows;
    batch[kPositionGroups] = by_position.starts;
  }
  if (settings_.token_types) {
    const std::vector<int32_t> types(positions.size(), 0);
    batch[kTokenTypes] = Stage(types, own.count);
    const ops::RowGroups by_type = StageGroups(types, -1);
    batch[kRowsByType] = by_type.rows;
    batch[kTypeGroups] = by_type.starts;
  }
}

void MicroBatchLoader::StageTargets(const Packed& packed, MicroBatch& batch) {
  std::vector<int32_t> target_of_row = Part(packed.target_of_row, batch.group_rows);
  std::vector<int32_t> target_rows;
  Range& targets = batch.group_targets;
  for (int32_t row = 0; row < std::ssize(target_of_row); ++row) {
    if (target_of_row[row] < 0) continue;
    if (targets.count == 0) targets.first = target_of_row[row];
    target_of_row[row] = static_cast<int32_t>(targets.count++);
    target_rows.push_back(row);
  }
  // The head runs also without a target, since other ranks wait for its gradient.
  const int64_t head_rows =
      RoundUp(std::max<int64_t>(targets.count, 1), backend_.device().row_multiple());
  batch[BatchInput::kTargetRows] = Stage(target_rows, head_rows);
  batch[BatchInput::kLabels] = Stage(Part(packed.labels, targets), head_rows);
  batch[BatchInput::kTargetOfRow] = Stage(target_of_row, batch.group_rows.count);
}

MicroBatch MicroBatchLoader::Load(const Dataset& dataset, std::span<const int64_t> samples,
                                  const StepNoise& noise, int64_t least_tokens) {
  const Packed packed = Pack(dataset, samples);
  const int shares = share_.tensor * share_.context;
  const int64_t own = RoundUp(DivideUp(std::max(std::ssize(packed.tokens), least_tokens), shares),
                              backend_.device().row_multiple());
  const Range group = {own * share_.tensor * share_.context_index, own * share_.tensor};
  MicroBatch batch = {.rows = own * shares,
                      .group_rows = group,
                      .own_rows = {group.first + own * share_.tensor_index, own},
                      .targets = std::ssize(packed.labels),
                      .sample_targets = packed.sample_targets};
  staged_.clear();
  StagePositions(packed, batch);
  StageTokens(packed, batch);
  StageTargets(packed, batch);
  if (routing_.cols > 0) batch.routing = StageRouting(packed.target_of_row);
  UploadNoise(dataset, samples, noise, batch);
  backend_.Upload(staged_.data(), staged_.size() * sizeof(int32_t), device_.data);
  return batch;
}

MicroBatch MicroBatchLoader::LoadPrompt(std::span<const int32_t> tokens) {
  return Load(Prompt(tokens), {{0}});
}

void MicroBatchLoader::LoadWeights(std::span<const float> weights, MicroBatch& batch) {
  weights = weights.subspan(batch.group_targets.first, batch.group_targets.count);
  // Those of the padding are never read.
  if (!weights.empty()) backend_.Upload(weights.data(), weights.size_bytes(), weights_);
  batch.largest_weight = LargestMagnitude(weights.data(), std::ssize(weights), 0);
  batch[BatchInput::kTargetWeights] = {weights_, DType::kF32, batch[BatchInput::kLabels].rows, 1};
}

}  // namespace octet
