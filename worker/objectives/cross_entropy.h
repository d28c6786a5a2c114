#pragma once

#include "worker/graph/slice.h"
#include "worker/nn/embedding.h"

namespace octet {

// Ends a graph with the cross-entropy of each target. Losses and gradients are sums over the
// targets, not means, so the size of the gradients that FP8 casts does not depend on the batch.
void AddCrossEntropyLoss(const nn::Logits& logits);

// Leaves the loss's op with the logits of these tokens alone, as one of a tensor group whose
// members each have some. The op's weight and bias must be of those tokens.
void SliceVocabulary(Node& loss, const Range& tokens, OpList& list);

// The activations that the loss's op leaves behind.
struct HeadResults {
  // Of the last chunk of targets, where it runs without gradients. Columns from `vocab_size` on are
  // padding.
  Tensor logits;
  int64_t vocab_size = 0;
  // For each target, minus its log-probability.
  Tensor losses;
  // In evaluation: for each target, 1 if it is the model's likeliest token, and else 0.
  Tensor hits;
};

// `loss` is the last op of an evaluation, or the first of a backward pass.
HeadResults HeadResultsOf(const Node& loss);
// It only writes `losses`.
ops::AnyOp WithoutGradients(const Node& loss);

}  // namespace octet
