#pragma once

#include "kernels/ops/op.h"

namespace octet::cuda {

__device__ inline int SampleOf(const ops::Packing& packing, int row) {
  int low = 0;
  for (int high = packing.samples; high - low > 1;) {
    const int middle = (low + high) / 2;
    (packing.starts.as<int32_t>()[middle] <= row ? low : high) = middle;
  }
  return low;
}

// The first row of this row's sample. A row of padding counts as a sample of its own.
__device__ inline int SampleStart(const ops::Packing& packing, int row) {
  if (row >= packing.tokens) return row;
  return packing.starts.as<int32_t>()[SampleOf(packing, row)];
}

}  // namespace octet::cuda
