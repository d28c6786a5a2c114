#pragma once

#include <array>
#include <vector>

#include "worker/model/parameters.h"
#include "worker/sharding/placement.h"
#include "worker/sharding/resharder.h"

namespace octet {

// A step's gradients, from the ops that write them to their sums over micro-batches and ranks. A
// gradient's transfers start when it is final, beside the rest of backward. After each micro-batch
// it is summed only as deep as it rests, and the remaining way once, after the last.
class ShardedGradients {
 public:
  ShardedGradients(Backend& backend, Gang& gang, Resharder& resharder, Arena& arena,
                   const Placements& placements);

  // Once, when there is memory.
  void Start();
  void BeginStep();
  void BeginMicroBatch(bool last) { last_micro_batch_ = last; }
  GradientSink Sink(ParameterId id);
  void MarkFinal(ParameterId id);
  // Later ops see the sums.
  void EndStep();

  // `depth` is the optimizer's or greater.
  Shard Sum(ParameterId id, Depth depth) const;

 private:
  // Room for one micro-batch's whole gradient of a matrix whose sum rests sharded.
  struct Slot {
    Tensor room;
    Gang::Ticket free = 0;
  };
  struct Entry {
    Tensor sum;
    // Since the step began.
    bool has_sum = false;
    // From its first write in a micro-batch until it is final.
    Slot* slot = nullptr;
  };

  void FinishSum(const Tensor& sum, const Sharding& depths, DType format);

  Backend& backend_;
  Gang& gang_;
  Resharder& resharder_;
  const Placements& placements_;
  std::vector<Entry> entries_;
  // The gradients of all vectors, which travel as one.
  Tensor vectors_;
  // Backward waits when this many are on their way.
  std::array<Slot, 3> slots_;
  size_t next_slot_ = 0;
  bool last_micro_batch_ = true;
  Gang::Ticket finished_ = 0;
};

}  // namespace octet
