#include "kernels/cuda/vector.cuh"
#include "kernels/device/random.h"
#include "kernels/ops/fill.h"

namespace octet::cuda {
namespace {

template <typename T>
__global__ void FillNormalKernel(T* values, int64_t count, float deviation, uint64_t key) {
  AwaitPreviousKernel();
  const int64_t position = ThreadInGrid();
  if (position < count) values[position] = deviation * RandomNormal(key, position);
}

void FillNormal(const Launch& launch, const ops::FillNormal& op) {
  WithAnyType(op.tensor, [&]<typename T>(T) {
    Enqueue(launch, FillNormalKernel<T>, {BlocksFor(op.tensor.size()), kThreads}, op.tensor.as<T>(),
            op.tensor.size(), op.deviation, op.key);
  });
}

void Zero(const Launch& launch, const ops::Zero& op) {
  cudaMemsetAsync(op.tensor.data, 0, op.tensor.bytes(), launch.stream);
}

const bool kRegistered = Kernels::Register(FillNormal, Zero);

}  // namespace
}  // namespace octet::cuda
