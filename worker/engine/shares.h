#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "worker/data/dataset.h"
#include "worker/engine/layout.h"

namespace octet {

struct Round {
  // This rank's micro-batch.
  std::vector<int64_t> members;
  // Of the largest micro-batch that any rank runs beside it.
  int64_t most_tokens = 0;
};

// The micro-batches of the ranks at one place of the data dimension, in a pass over `samples`. All
// get equally many, of which some may be empty, and about equal numbers of tokens in each round and
// in all.
std::vector<Round> ShareOf(int data_index, const Dataset& dataset, std::span<const int64_t> samples,
                           const Layout& layout);

// What the number of all ranks' micro-batches is a multiple of.
int MicroBatchMultiple(const Layout& layout);

// A dataset's samples with no targets. A rank with an empty micro-batch runs one of the step's
// samples in this form: it then joins every collective, adds zero to every gradient, and shows the
// FP8 scales nothing that the sample's own rank does not.
class WithoutTargets final : public Dataset {
 public:
  explicit WithoutTargets(const Dataset& dataset) : dataset_(dataset) {}

  int64_t size() const override { return dataset_.size(); }
  int32_t Length(int64_t sample) const override { return dataset_.Length(sample); }
  int32_t RejectedStart(int64_t sample) const override { return dataset_.RejectedStart(sample); }
  void Read(int64_t sample, std::span<int32_t> input_ids,
            std::span<int32_t> labels) const override {
    dataset_.Read(sample, input_ids, labels);
    std::ranges::fill(labels.first(Length(sample)), kIgnoredLabel);
  }

 private:
  const Dataset& dataset_;
};

}  // namespace octet
