#include "kernels/cuda/delta/chunk.cuh"

namespace octet::cuda::delta {
namespace {

template <typename Half>
__global__ void __launch_bounds__(kRowThreads, 3)
    OutputKernel(const __grid_constant__ ops::DeltaRule op, const Chunks chunks) {
  AwaitPreviousKernel();
  const Chunk& chunk = chunks.own();
  const int width = op.in.shape.value_dim;
  HeadColumns<Half>{op.out, op.out.rows, blockIdx.y * width, width}.Write(
      Product(OwnRows(chunk.query), chunk.state)
          .ScaleRows(OfOwnRows(chunk.gates.entering))
          .AddProduct(OwnRows(chunk.for_scans.scores), chunk.update));
}

void Forward(const Launch& launch, const ops::DeltaRule& op) {
  const Chunks chunks(launch, op.in);
  Prepare(launch, op.in, {});
  Scan(launch, op.in);
  WithHalf(op.out, [&]<typename Half>(Half) {
    Enqueue(launch, OutputKernel<Half>, {chunks.grid(), kRowThreads}, op, chunks);
  });
}

const bool kRegistered = Kernels::Register(Forward);

}  // namespace
}  // namespace octet::cuda::delta
