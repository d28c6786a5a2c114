#pragma once

#include "kernels/ops/op.h"

namespace octet::cuda {

// The first row of this row's sample. A row of padding counts as a sample of its own.
__device__ inline int SampleStart(const ops::Packing& packing, int row) {
  if (row >= packing.tokens) return row;
  const int32_t* starts = packing.starts.as<int32_t>();
  int low = 0;
  for (int high = packing.samples; high - low > 1;) {
    const int middle = (low + high) / 2;
    (starts[middle] <= row ? low : high) = middle;
  }
  return starts[low];
}

}  // namespace octet::cuda
