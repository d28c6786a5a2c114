#pragma once

#include <cstdint>
#include <vector>

#include "worker/graph/parallelism.h"

namespace octet {

// One chunk's forward or backward pass over one micro-batch.
struct ChunkPass {
  // As ModelPart counts them.
  int chunk = 0;
  int micro_batch = 0;
  bool is_backward = false;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the generated `<=> 0` for a pointer.
  auto operator<=>(const ChunkPass&) const = default;
};

// Something that a pipeline stage does.
struct StageTask {
  enum class Kind : uint8_t { kRun, kSend, kReceive };

  Kind kind = Kind::kRun;
  // The one that runs, whose result is sent, or whose input is received.
  ChunkPass pass;
  // Where a message goes to or comes from.
  int stage = 0;
};

// Megatron's 1F1B schedule, interleaved if a stage has several chunks. With one stage it is forward
// and backward for each micro-batch in turn.
struct PipelineSchedule {
  // Interleaving needs the micro-batches to be a multiple of this.
  static int MicroBatchMultiple(const Parallelism& parallelism) {
    return parallelism.chunks > 1 ? parallelism.pipeline : 1;
  }
  // The most passes that a stage has run forward and not yet backward.
  static int MostInFlight(const Parallelism& parallelism, int stage);
  // The most inputs that a stage has received and not yet run.
  static int MostInputs(const Parallelism& parallelism, int stage);
  // For which a stage waits if all chunks take equally long and messages take no time.
  static double IdleShare(const Parallelism& parallelism, int64_t micro_batches) {
    const double waits = parallelism.pipeline - 1;
    return waits / (parallelism.chunks * micro_batches + waits);
  }

  // Without `trains` there are only forward passes. No gradient is sent to a chunk before
  // `first_trained_chunk`.
  PipelineSchedule(const Parallelism& parallelism, int micro_batches, bool trains,
                   int first_trained_chunk = 0);

  // By stage. All stages send and receive in one order, so none waits for one that waits for it.
  std::vector<std::vector<StageTask>> tasks;
  // From first to last, where forward takes 1 and backward 2.
  int64_t duration = 0;
};

}  // namespace octet
