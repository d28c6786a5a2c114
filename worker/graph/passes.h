#pragma once

#include "worker/graph/memory_policy.h"
#include "worker/graph/op_list.h"
#include "worker/graph/precision.h"

// The passes that Compile runs over a forward pass, in this order.

namespace octet {

// Moves a residual sum into the op that computes its other term, and a bias into the op that reads
// its result, wherever that op has a field for it.
void Fuse(OpList& list);

// Appends each op's backward rule, leaving out whatever leads only to frozen parameters. The loss's
// rule computes the loss too, and takes its place. A chunk of a pipeline may have no backward.
void AddBackward(OpList& list);

// Moves what adapters add to a Linear's result, and to its input's gradient, into the GEMM that
// writes that tensor.
void FuseAdapters(OpList& list);

// Gives each activation its format. In FP8, an op whose result only GEMMs read writes it as FP8
// codes in their layouts; other operands get a cast.
void ChooseFormats(const Precision& precision, OpList& list);

// Has each GLU that writes FP8 in both directions round its input to E4M3 for backward.
void RoundGluInputs(OpList& list);

// Decides, for each forward result that backward reads, whether it is saved, written again by a
// backward op, or recomputed just before its use.
void PlanRecompute(const MemoryPolicy& policy, OpList& list);

// Makes one op of a GLU, or its backward, and the GEMM that computes its input.
void FuseGlus(OpList& list);

// Gives the ops that move activations between ranks their buffers, and runs a GEMM beside them
// where one is at hand.
void PlanTransfers(OpList& list);

}  // namespace octet
