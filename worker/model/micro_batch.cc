#include "worker/model/micro_batch.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace octet {

MicroBatchLoader::MicroBatchLoader(Backend& backend, Arena& arena, const OpLimits& limits,
                                   int32_t untrained_token)
    : backend_(backend),
      untrained_token_(untrained_token),
      // Seven arrays with an entry for each row, the samples' starts, and two ends.
      device_(arena.Take(DType::kI32, 1, 7 * limits.rows + limits.samples + 2)) {}

Tensor MicroBatchLoader::Stage(const std::vector<int32_t>& values, int64_t size) {
  const int64_t begin = std::ssize(staged_);
  staged_.insert(staged_.end(), values.begin(), values.end());
  staged_.resize(begin + size, -1);
  assert(std::ssize(staged_) <= device_.size());
  return device_.Values(begin, size).Shaped(size, 1);
}

void MicroBatchLoader::GroupByToken(const std::vector<int32_t>& tokens, MicroBatch& batch) {
  // A counting sort, because the device waits for a step's first micro-batch.
  std::vector<int32_t> next(*std::max_element(tokens.begin(), tokens.end()) + 1);
  for (const int32_t token : tokens) next[token] += token == untrained_token_ ? 0 : 1;
  std::vector<int32_t> starts = {0};
  for (int32_t& count : next) {
    if (count != 0) starts.push_back(starts.back() + std::exchange(count, starts.back()));
  }
  std::vector<int32_t> rows(starts.back());
  for (int32_t row = 0; row < std::ssize(tokens); ++row) {
    if (tokens[row] != untrained_token_) rows[next[tokens[row]]++] = row;
  }
  batch.grouped_rows = Stage(rows, std::ssize(rows));
  batch.group_starts = Stage(starts, std::ssize(starts));
}

MicroBatch MicroBatchLoader::Load(const Dataset& dataset, std::span<const int64_t> samples) {
  std::vector<int32_t> tokens, positions, target_of_row, target_rows, labels, sample_labels;
  std::vector<int32_t> starts = {0};
  for (const int64_t sample : samples) {
    const int32_t start = starts.back();
    const int32_t length = dataset.Length(sample);
    starts.push_back(start + length);
    tokens.resize(starts.back());
    sample_labels.resize(length);
    dataset.Read(sample, std::span(tokens).subspan(start), sample_labels);
    for (int32_t position = 0; position < length; ++position) {
      const bool predicts = position + 1 < length && sample_labels[position + 1] != kIgnoredLabel;
      positions.push_back(position);
      target_of_row.push_back(predicts ? std::ssize(labels) : -1);
      if (!predicts) continue;
      target_rows.push_back(start + position);
      labels.push_back(sample_labels[position + 1]);
    }
  }

  const int64_t rows = RoundUp(std::ssize(tokens), backend_.device().row_multiple());
  const int64_t head_rows = RoundUp(std::ssize(labels), backend_.device().row_multiple());
  staged_.clear();
  MicroBatch batch = {
      .packing = {std::ssize(tokens), static_cast<int>(samples.size()),
                  Stage(starts, std::ssize(starts)), Stage(positions, rows)},
      .tokens = Stage(tokens, rows),
      .targets = std::ssize(labels),
      .target_rows = Stage(target_rows, head_rows),
      .labels = Stage(labels, head_rows),
      .target_of_row = Stage(target_of_row, rows),
  };
  GroupByToken(tokens, batch);
  backend_.Upload(staged_.data(), staged_.size() * sizeof(int32_t), device_.data);
  return batch;
}

}  // namespace octet
