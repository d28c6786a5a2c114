#pragma once

#include <vector>

#include "worker/engine/stage.h"
#include "worker/graph/buffers.h"
#include "worker/offload/arenas.h"

namespace octet {

// A stage's activations. Each pass that is in flight has a slot for those that it saves, and all
// share the bytes of the others. Training and evaluation take turns in the same memory.
class ActivationMemory {
 public:
  struct Plans {
    BufferPlan training;
    BufferPlan evaluation;
  };

  ActivationMemory(Arenas& arenas, const Stage& stage, const RowCounts& capacity,
                   const MemoryPolicy& policy);

  // `chunk` counts the stage's own.
  const Plans& plans(int chunk) const { return plans_[chunk]; }
  char* AddressOf(const BufferPlan& plan, int symbol, int slot) const;

  // Of each slot. They are at `host` unless they go to the disk.
  int64_t offloaded_bytes() const { return offloaded_bytes_; }
  void* host(int slot) const { return host_ + slot * offloaded_bytes_; }

 private:
  std::vector<Plans> plans_;
  int slots_;
  int64_t saved_bytes_ = 0;
  int64_t offloaded_bytes_ = 0;
  char* device_ = nullptr;
  char* host_ = nullptr;
};

}  // namespace octet
