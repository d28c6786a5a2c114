#pragma once

#include <vector>

#include "kernels/device/shard.h"
#include "worker/distributed/process_group.h"
#include "worker/graph/slice.h"

namespace octet {

// A rank's values of a parameter that no other rank has.
struct UniqueShard {
  // Within the slice, which is one of the parameter's by its number.
  Shard shard;
  int slice = 0;
};

// Puts a parameter of `size` values together in the host memory of rank 0. The other ranks get
// nothing, and hold only a piece of it at a time.
absl::StatusOr<std::vector<float>> CollectOnFirstRank(Backend& backend, ProcessGroup& world,
                                                      const UniqueShard& own,
                                                      std::span<const Slice> slices, int64_t size);

}  // namespace octet
