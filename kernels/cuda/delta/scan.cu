#include <algorithm>

#include "kernels/cuda/delta/chunk.cuh"

// The state on its way through the chunks, and its gradient on the way back. All is transposed, so
// that a warp has 16 of the values in its registers and needs nothing from the other warps.
//
// A block takes one head of one sample, from the chunk where that begins to the chunk where the
// next begins. What passes through such a chunk does not depend on what entered it. So of the two
// blocks that share it, the one that comes from the right state writes it.

namespace octet::cuda::delta {
namespace {

constexpr int kScanThreads = kHead / kWarpRows * kWarp;

struct Span {
  __device__ Span(const ops::Packing& packing, const Chunks& chunks)
      : opens(blockIdx.y == 0), closes(blockIdx.y == gridDim.y - 1) {
    const int32_t* starts = packing.starts.as<int32_t>() + blockIdx.y;
    first = opens ? 0 : min(starts[0] / kRows, chunks.count - 1);
    last = closes ? chunks.count - 1 : min(starts[1] / kRows, chunks.count - 1);
  }

  // It is the first or the last sample.
  bool opens, closes;
  int first, last;
};

// A scan has too few warps to hide the latency of the card's memory.
template <typename T>
__device__ void Prefetch(const T& object) {
  constexpr int kLine = 128;
  for (int byte = threadIdx.x * kLine; byte < sizeof(T); byte += kScanThreads * kLine)
    asm volatile("prefetch.global.L1 [%0];" ::"l"(reinterpret_cast<const char*>(&object) + byte));
}

__global__ void __launch_bounds__(kScanThreads)
    ScanKernel(const __grid_constant__ ops::Packing packing, const Chunks chunks) {
  AwaitPreviousKernel();
  const Span span(packing, chunks);
  if (span.first == span.last && !span.opens) return;
  Sums<kHead> state;
  for (int index = span.first; index <= span.last; ++index) {
    const Chunk& next = chunks.at(min(index + 1, span.last), blockIdx.x);
    Prefetch(next.gates), Prefetch(next.key), Prefetch(next.for_scans);
    Chunk& chunk = chunks.at(index, blockIdx.x);
    const Gates& gates = chunk.gates;
    const bool writes = index > span.first || span.opens;

    const Fragments<kHead> before = state.Rounded();
    Sums<kRows> error = Product(before, chunk.key);
    if (writes) chunk.state.StoreOwnRows(before);
    error.Combine(
        Widened(OwnRows(chunk.for_scans.value.T())),
        [&](int, int row, float read, float value) { return value - gates.entering[row] * read; });
    Sums<kRows> update = Product(error.Rounded(), chunk.for_scans.inverse);
    const Fragments<kRows> written = update.Rounded();
    state.ScaleRows({gates.kept(), gates.kept()})
        .AddProduct(update.ScaleColumns(gates.leaving).Rounded(), chunk.key.T());
    if (writes) chunk.update.StoreOwnRows(written);
  }
}

__global__ void __launch_bounds__(kScanThreads)
    ScanBackwardKernel(const __grid_constant__ ops::Packing packing, const Chunks chunks) {
  AwaitPreviousKernel();
  const Span span(packing, chunks);
  if (span.first == span.last && !span.closes) return;
  Sums<kHead> d_state;
  for (int index = span.last; index >= span.first; --index) {
    const Chunk& next = chunks.at(max(index - 1, span.first), blockIdx.x);
    Prefetch(next.gates), Prefetch(next.query), Prefetch(next.key), Prefetch(next.d_out);
    Prefetch(next.for_scans.scores), Prefetch(next.for_scans.inverse);
    Chunk& chunk = chunks.at(index, blockIdx.x);
    const Gates& gates = chunk.gates;
    const bool writes = index < span.last || span.closes;

    const Fragments<kHead> after = d_state.Rounded();
    const Fragments<kRows> d_out = OwnRows(chunk.d_out.T());
    Sums<kRows> d_update = Product(after, chunk.key);
    if (writes) chunk.d_state.StoreOwnRows(after);
    d_update.ScaleColumns(gates.leaving).AddProduct(d_out, chunk.for_scans.scores.T());
    Sums<kRows> d_value = Product(d_update.Rounded(), chunk.for_scans.inverse.T());
    if (writes) chunk.d_value.StoreOwnRows(d_value.Rounded());
    d_state.ScaleRows({gates.kept(), gates.kept()})
        .AddProduct(Widened(d_out).ScaleColumns(gates.entering).Rounded(), chunk.query.T())
        .AddProduct(d_value.ScaleColumns(gates.entering).ScaleRows({-1, -1}).Rounded(),
                    chunk.key.T());
  }
}

dim3 GridOf(const ops::DeltaRuleInputs& in) {
  return dim3(in.shape.value_heads, std::max(in.packing.samples, 1));
}

}  // namespace

void Scan(const Launch& launch, const ops::DeltaRuleInputs& in) {
  Enqueue(launch, ScanKernel, {GridOf(in), kScanThreads}, in.packing, {launch, in});
}

void ScanBackward(const Launch& launch, const ops::DeltaRuleInputs& in) {
  Enqueue(launch, ScanBackwardKernel, {GridOf(in), kScanThreads}, in.packing, {launch, in});
}

}  // namespace octet::cuda::delta
