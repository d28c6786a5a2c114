#include "kernels/cuda/vector.cuh"
#include "kernels/ops/copy_columns.h"

namespace octet::cuda {
namespace {

// A thread takes one value, since a run of columns may start anywhere.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    SumColumnsKernel(const __grid_constant__ ops::CopyColumns op) {
  AwaitPreviousKernel();
  const Tensor& out = op.out.tensor;
  const int64_t row = ThreadInGrid() / op.count;
  const int64_t col = ThreadInGrid() % op.count;
  if (row >= out.rows) return;
  T* target = At<T>(out, row, op.to + col);
  float sum = op.out.accumulate ? static_cast<float>(*target) : 0;
  for (int64_t term = row; term < op.source.rows; term += out.rows)
    sum += static_cast<float>(*At<T>(op.source, term, op.from + col));
  *target = sum;
}

void CopyColumns(const Launch& launch, const ops::CopyColumns& op) {
  const Tensor& out = op.out.tensor;
  if (op.sums()) {
    return WithAnyType(out, [&]<typename T>(T) {
      Enqueue(launch, SumColumnsKernel<T>, {BlocksFor(out.rows * op.count), kThreads}, op);
    });
  }
  const int64_t size = SizeOf(out.dtype);
  cudaMemcpy2DAsync(out.as<char>() + op.to * size, out.cols * size,
                    op.source.as<char>() + op.from * size, op.source.cols * size, op.count * size,
                    out.rows, cudaMemcpyDeviceToDevice, launch.stream);
}

const bool kRegistered = Kernels::Register(CopyColumns);

}  // namespace
}  // namespace octet::cuda
