#pragma once

#include "worker/parallel/model_part.h"

// The passes that SplitModel runs over a forward pass, in this order. Each takes the size of its
// group from the list.

namespace octet {

// As Megatron does: a member has some heads of attention and some columns of an MLP, for all the
// group's tokens, and some of the vocabulary. Every other op runs on a share of the tokens.
absl::Status SplitTensors(const ParameterTable& table, int member, OpList& list, ModelPart& part);

// As DeepSpeed-Ulysses does: a member has a share of the tokens, and trades that for some heads of
// all tokens around each op that needs whole samples. So the causal mask costs every member alike.
absl::Status SplitContext(int member, OpList& list);

// A member has some of each layer's experts. It gets the group's tokens, runs its experts on those
// that chose them, and returns each token's weighted sum. No size depends on the routing.
absl::Status SplitExperts(int member, OpList& list, ModelPart& part);

// Cuts the list between layers, into chunks of about equal FLOPs. `whole` is the
// list before it was split, by which all ranks find the same cuts.
absl::Status CutIntoChunks(const OpList& whole, int sample_length, OpList list, ModelPart& part);

}  // namespace octet
