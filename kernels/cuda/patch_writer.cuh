#pragma once

#include "kernels/cuda/operand_writer.cuh"
#include "kernels/cuda/tile.cuh"

namespace octet::cuda {

// Writes the block's tile in each layout that `out` has. values(i) gives the eight of the patch's
// row i, which must be zeros outside the matrix. A kernel issues its loads first, so that they
// overlap.
template <Output kOutput, typename Values>
__device__ void WritePatch(const Patch& patch, const Operand& out, Values values) {
  OperandWriter<kOutput> writer(out);
  uint2 codes[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i)
    codes[i] = writer.Put(patch.Inside(i), patch.row + i, patch.col, values(i));
  __shared__ TransposedTile tile;
  if constexpr (IsFp8(kOutput)) tile.Stage(codes);
  writer.Record();
  if constexpr (IsFp8(kOutput)) tile.Flush(patch, out.transposed);
}

}  // namespace octet::cuda
