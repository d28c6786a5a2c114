#include "kernels/cuda/vector.cuh"

namespace octet::cuda {
namespace {

// Samples past the last are empty, and start where it ends.
__device__ int StartOf(const Packing& packing, int sample) {
  return packing.starts.as<int32_t>()[min(sample, packing.samples)];
}

__global__ void IndexKernel(const AttentionShape shape, const Packing packing, int first,
                            int spare_length, const SampleIndex index) {
  const int slot = ThreadInGrid();
  if (slot > index.batch) return;
  const int sample = first + slot;
  const int64_t start = StartOf(packing, sample);
  index.lengths[slot] =
      sample < packing.samples ? StartOf(packing, sample + 1) - start : spare_length;

  index.query_offsets[slot] = start * shape.query_width();
  index.kv_offsets[slot] = start * shape.kv_width();
  index.head_offsets[slot] = start * shape.heads;
}

// `Unit` is uint4 for activations, or float for statistics, which a slot stores transposed.
template <typename Unit>
__global__ void CopyKernel(const PaddedBatch batch, Unit* packed, int width, Unit* slots,
                           bool pad) {
  const int col = ThreadInGrid() % width;
  const int row = ThreadInGrid() / width % batch.length;
  const int64_t slot = ThreadInGrid() / width / batch.length;
  if (slot >= batch.batch) return;
  const int64_t packed_row = StartOf(batch.packing, batch.first + slot) + row;
  const bool inside = packed_row < StartOf(batch.packing, batch.first + slot + 1);
  Unit& in_slot = sizeof(Unit) == sizeof(float) ? slots[(slot * width + col) * batch.length + row]
                                                : slots[ThreadInGrid()];
  if (pad) {
    in_slot = inside ? packed[packed_row * width + col] : Unit{};
  } else if (inside) {
    packed[packed_row * width + col] = in_slot;
  }
}

void Copy(const Launch& launch, const PaddedBatch& batch, const Tensor& packed, void* slots,
          bool pad) {
  const auto run = [&]<typename Unit>(Unit, int width) {
    CopyKernel<<<BlocksFor(int64_t{batch.batch} * batch.length * width), kThreads, 0,
                 launch.stream>>>(batch, packed.as<Unit>(), width, static_cast<Unit*>(slots), pad);
  };
  if (packed.dtype == DType::kF32) return run(float{}, packed.cols);
  run(uint4{}, packed.cols / kVector);
}

}  // namespace

void IndexSamples(const Launch& launch, const AttentionShape& shape, const Packing& packing,
                  int first, int spare_length, const SampleIndex& index) {
  IndexKernel<<<BlocksFor(index.batch + 1), kThreads, 0, launch.stream>>>(shape, packing, first,
                                                                          spare_length, index);
}

void Pad(const Launch& launch, const PaddedBatch& batch, const Tensor& packed, void* slots) {
  Copy(launch, batch, packed, slots, true);
}

void Unpad(const Launch& launch, const PaddedBatch& batch, void* slots, const Tensor& packed) {
  Copy(launch, batch, packed, slots, false);
}

}  // namespace octet::cuda
