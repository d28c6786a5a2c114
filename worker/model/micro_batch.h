#pragma once

#include <span>
#include <vector>

#include "kernels/arena.h"
#include "kernels/backend.h"
#include "worker/data/dataset.h"

namespace octet {

// Samples packed into rows, on the device. Padding rows have the token -1, and hold zeros in every
// layer.
struct MicroBatch {
  int64_t rows() const { return tokens.size(); }

  Packing packing;
  Tensor tokens;
  // The rows whose token is trained, grouped for EmbeddingBackward.
  Tensor grouped_rows;
  Tensor group_starts;
  int64_t targets = 0;
  // The rows that predict a target, and their labels, both padded with -1.
  Tensor target_rows;
  Tensor labels;
  // For each row, its place in `target_rows`, or -1.
  Tensor target_of_row;
};

// Packs samples on the host and sends them to the device in one copy.
class MicroBatchLoader {
 public:
  // Lookups of `untrained_token` give the embedding no gradient.
  MicroBatchLoader(Backend& backend, Arena& arena, const OpLimits& limits, int32_t untrained_token);

  // The result is good until the next call.
  MicroBatch Load(const Dataset& dataset, std::span<const int64_t> samples);

 private:
  // Appends to the copy, padded with -1 to `size`, and returns where it will be on the device.
  Tensor Stage(const std::vector<int32_t>& values, int64_t size);
  void GroupByToken(const std::vector<int32_t>& tokens, MicroBatch& batch);

  Backend& backend_;
  int32_t untrained_token_;
  Tensor device_;
  std::vector<int32_t> staged_;
};

}  // namespace octet
