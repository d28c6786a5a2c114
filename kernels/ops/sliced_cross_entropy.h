#pragma once

#include <cmath>

#include "kernels/ops/cross_entropy.h"

// Cross-entropy where each of several ranks has the logits of a slice of the vocabulary. The ranks
// exchange a summary of each row between these two ops.

namespace octet::ops {

struct LogitSummary {
  static constexpr int64_t kFloats = 4;

  float log_sum_exp = 0;
  // The label's logit, or 0 if it is in another slice.
  float chosen = 0;
  // The largest logit, and the first token that has it.
  float largest = 0;
  int32_t likeliest = 0;

  // `later` is of a slice after this one.
  OCTET_ANY_DEVICE void Merge(const LogitSummary& later) {
    log_sum_exp = fmaxf(log_sum_exp, later.log_sum_exp) +
                  log1pf(expf(-fabsf(log_sum_exp - later.log_sum_exp)));
    chosen += later.chosen;
    if (later.largest > largest) {
      largest = later.largest;
      likeliest = later.likeliest;
    }
  }
};

struct SummariseLogits {
  // Of the `count` tokens from `first_token` on. Later columns are padding.
  Tensor logits;
  int64_t first_token = 0;
  int64_t count = 0;
  Tensor labels;
  // A LogitSummary for each row.
  Tensor summaries;

  static const char* name() { return "loss"; }
};

struct SlicedCrossEntropy {
  // Its `vocab_size` is that of the slice, its labels are of the whole, and it has no codes.
  CrossEntropy entropy;
  int64_t first_token = 0;
  // Those of all slices in their order, one below the other.
  Tensor summaries;
  // May be absent. As IsTopChoice's.
  Tensor hits;

  static const char* name() { return "loss"; }

  OCTET_ANY_DEVICE LogitSummary WholeOf(int64_t row) const {
    const int64_t rows = entropy.logits.rows;
    LogitSummary whole = summaries.as<LogitSummary>()[row];
    for (int64_t later = row + rows; later < summaries.rows; later += rows)
      whole.Merge(summaries.as<LogitSummary>()[later]);
    return whole;
  }
  OCTET_ANY_DEVICE void WriteResults(int64_t row, const LogitSummary& whole) const {
    const int32_t label = entropy.labels.as<int32_t>()[row];
    const float loss = label < 0 ? 0 : whole.log_sum_exp - whole.chosen;
    entropy.losses.as<float>()[row] = loss;
    if (hits) hits.as<float>()[row] = whole.likeliest == label && !std::isnan(loss) ? 1 : 0;
  }
  OCTET_ANY_DEVICE float GradientAt(int64_t row, int64_t col, float logit,
                                    const LogitSummary& whole) const {
    const int32_t label = entropy.labels.as<int32_t>()[row];
    if (label < 0 || col >= entropy.vocab_size) return 0;
    const float weight = entropy.weights ? entropy.weights.as<float>()[row] : 1;
    return entropy.loss_scale * weight *
           (expf(logit - whole.log_sum_exp) - (first_token + col == label ? 1 : 0));
  }
};

}  // namespace octet::ops
