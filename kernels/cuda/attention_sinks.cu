#include "kernels/cuda/vector.cuh"
#include "kernels/ops/attention_sinks.h"

namespace octet::cuda {
namespace {

// A thread takes one head of one token.
template <typename Half>
__global__ void __launch_bounds__(kThreads)
    AddSinksKernel(const __grid_constant__ ops::AddSinks op) {
  AwaitPreviousKernel();
  const int heads = op.sinks.size();
  const int width = op.out.cols / heads;
  const int64_t index = ThreadInGrid();
  if (index >= op.tokens * heads) return;
  float& sum = op.log_sum_exp.as<float>()[index];
  const float with_sink = ops::LogAddExp(sum, op.sinks.as<float>()[index % heads]);
  const float share = expf(sum - with_sink);
  sum = with_sink;
  Half* head = op.out.as<Half>() + index * width;
  for (int col = 0; col < width; col += kVector) {
    Floats values = Load(head + col).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] *= share;
    Store(head + col, values);
  }
}

void AddSinks(const Launch& launch, const ops::AddSinks& op) {
  WithHalf(op.out, [&]<typename Half>(Half) {
    Enqueue(launch, AddSinksKernel<Half>, {BlocksFor(op.log_sum_exp.size()), kThreads}, op);
  });
}

constexpr int kGradientThreads = 1024;

// A block takes one head.
template <typename Half>
__global__ void __launch_bounds__(kGradientThreads)
    GradientKernel(const __grid_constant__ ops::SinksGradient op) {
  AwaitPreviousKernel();
  __shared__ float shared[kWarp];
  const int head = blockIdx.x;
  const int width = op.out.cols / gridDim.x;
  const int vectors = width / kVector;
  float sum = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < op.tokens * vectors; i += kGradientThreads) {
    const int row = i / vectors;
    const int col = head * width + i % vectors * kVector;
    const Floats out = Load(At<Half>(op.out, row, col)).Unpack();
    const Floats d_out = Load(At<Half>(op.d_out, row, col)).Unpack();
    const float share = expf(op.sinks.as<float>()[head] - *At<float>(op.log_sum_exp, row, head));
#pragma unroll
    for (int j = 0; j < kVector; ++j) sum -= share * out[j] * d_out[j];
  }
  sum = BlockSum(sum, shared);
  float& gradient = op.d_sinks.tensor.as<float>()[head];
  if (threadIdx.x == 0) gradient = sum + (op.d_sinks.accumulate ? gradient : 0);
}

void SinksGradient(const Launch& launch, const ops::SinksGradient& op) {
  WithHalf(op.out, [&]<typename Half>(Half) {
    Enqueue(launch, GradientKernel<Half>, {op.sinks.size(), kGradientThreads}, op);
  });
}

const bool kRegistered = Kernels::Register(AddSinks, SinksGradient);

}  // namespace
}  // namespace octet::cuda
