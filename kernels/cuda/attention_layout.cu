#include "kernels/cuda/attention_layout.h"
#include "kernels/cuda/vector.cuh"

namespace octet::cuda {
namespace {

// Samples past the last are empty, and start where it ends.
__device__ int StartOf(const ops::Packing& packing, int sample) {
  return packing.starts.as<int32_t>()[min(sample, packing.samples)];
}

__global__ void IndexPackedKernel(const AttentionShape shape, const ops::Packing packing,
                                  const SampleIndex index) {
  AwaitPreviousKernel();
  const int sample = ThreadInGrid();
  if (sample > index.batch) return;
  const int64_t start = StartOf(packing, sample);
  index.lengths[sample] = StartOf(packing, sample + 1) - start;
  index.query_offsets[sample] = start * shape.query_width();
  index.kv_offsets[sample] = start * shape.kv_width();
  index.head_offsets[sample] = start * shape.heads;
}

// Each slot's thread looks for its own sample. There are at most about a thousand, all in cache.
__global__ void IndexPaddedKernel(const ops::Packing packing, const PaddedBatch batch,
                                  const SampleIndex index) {
  AwaitPreviousKernel();
  const int slot = ThreadInGrid();
  if (slot >= index.batch) return;
  index.lengths[slot] = 1;
  if (slot >= batch.count) return;
  for (int sample = 0, before = batch.skipped + slot; sample < packing.samples; ++sample) {
    const int length = StartOf(packing, sample + 1) - StartOf(packing, sample);
    if (length <= batch.shorter || length > batch.length || before-- > 0) continue;
    index.lengths[slot] = length;
    index.head_offsets[slot] = StartOf(packing, sample);
    return;
  }
}

// `Unit` is uint4 for activations, or float for statistics, which a slot stores transposed.
template <typename Unit>
__global__ void CopyKernel(const PaddedBatch batch, const SampleIndex index, Unit* packed,
                           int width, Unit* slots, bool pad) {
  AwaitPreviousKernel();
  const int col = ThreadInGrid() % width;
  const int row = ThreadInGrid() / width % batch.length;
  const int64_t slot = ThreadInGrid() / width / batch.length;
  if (slot >= index.batch) return;
  const bool inside = slot < batch.count && row < index.lengths[slot];
  const int64_t in_packed = inside ? (index.head_offsets[slot] + row) * width + col : 0;
  Unit& in_slot = sizeof(Unit) == sizeof(float) ? slots[(slot * width + col) * batch.length + row]
                                                : slots[ThreadInGrid()];
  if (pad) {
    in_slot = inside ? packed[in_packed] : Unit{};
  } else if (inside) {
    packed[in_packed] = in_slot;
  }
}

void Copy(const Launch& launch, const PaddedBatch& batch, const SampleIndex& index,
          const Tensor& packed, void* slots, bool pad) {
  const auto run = [&]<typename Unit>(Unit, int width) {
    const int64_t threads = int64_t{pad ? index.batch : batch.count} * batch.length * width;
    Enqueue(launch, CopyKernel<Unit>, {BlocksFor(threads), kThreads}, batch, index,
            packed.as<Unit>(), width, static_cast<Unit*>(slots), pad);
  };
  if (packed.dtype == DType::kF32) return run(float{}, packed.cols);
  run(uint4{}, packed.cols / kVector);
}

}  // namespace

void IndexPacked(const Launch& launch, const AttentionShape& shape, const ops::Packing& packing,
                 const SampleIndex& index) {
  Enqueue(launch, IndexPackedKernel, {BlocksFor(index.batch + 1), kThreads}, shape, packing, index);
}

void IndexPadded(const Launch& launch, const ops::Packing& packing, const PaddedBatch& batch,
                 const SampleIndex& index) {
  Enqueue(launch, IndexPaddedKernel, {BlocksFor(index.batch), kThreads}, packing, batch, index);
}

void Pad(const Launch& launch, const PaddedBatch& batch, const SampleIndex& index,
         const Tensor& packed, void* slots) {
  Copy(launch, batch, index, packed, slots, true);
}

void Unpad(const Launch& launch, const PaddedBatch& batch, const SampleIndex& index, void* slots,
           const Tensor& packed) {
  Copy(launch, batch, index, packed, slots, false);
}

}  // namespace octet::cuda
