#pragma once

#include <cstdint>

#include "worker/distributed/placement.h"
#include "worker/distributed/strategy.h"
#include "worker/graph/memory_policy.h"
#include "worker/graph/precision.h"

namespace octet {

// What the planner expects of a typical step.
struct Prediction {
  double seconds = 0;
  // Of those, for which ranks wait for transfers, and a pipeline's stages for each other.
  double network_seconds = 0;
  double bubble_seconds = 0;
  // Of the layout that `auto` passed over for this one, if it compared them. 0: it did not.
  double other_seconds = 0;
};

// The choices that decide a rank's memory and speed.
struct Layout {
  Precision precision;
  // A micro-batch's capacity.
  int64_t tokens = 0;
  int samples = 0;
  int longest_sample = 0;
  MemoryPolicy activations;
  Offload offload;
  bool deterministic = false;
  // How many layers, from the last, keep their FP8 weights in both layouts.
  int transposed_layers = 0;
  DeviceMesh mesh;
  Sharding sharding;
  // Whether the host has room for a copy of this rank's unique state, from which a checkpoint is
  // written while training goes on.
  bool snapshots = true;
  Parallelism parallelism;
  Prediction prediction;

  // How many micro-batches run side by side.
  int data_ranks() const { return mesh.ranks() / parallelism.ranks(); }
};

}  // namespace octet
