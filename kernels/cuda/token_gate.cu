#include <algorithm>

#include "kernels/cuda/vector.cuh"
#include "kernels/ops/activation.h"
#include "kernels/ops/token_gate.h"

// A block is as wide as a row.

namespace octet::cuda {
namespace {

template <typename Half>
__global__ void __launch_bounds__(1024) ForwardKernel(const __grid_constant__ ops::TokenGate op) {
  AwaitPreviousKernel();
  __shared__ float shared[kWarp];
  const int row = blockIdx.x;
  const int col = threadIdx.x * kVector;
  const bool live = col < op.x.cols;
  const Floats x = LoadIf(live, At<Half>(op.x, row, col)).Unpack();
  const Floats input = LoadIf(live, At<Half>(op.input, row, col)).Unpack();
  const Floats weight = LoadIf(live, op.weight.as<float>() + col).Unpack();
  const float term = op.term.data ? static_cast<float>(*At<Half>(op.term, row, 0)) : 0;
  const float gate = ops::Sigmoid(BlockSum(Dot(input, weight), shared) + op.term_scale * term);
  if (col == 0) op.gates.as<float>()[row] = gate;
  if (live) Store(At<Half>(op.out, row, col), EachOf([&](int j) { return gate * x[j]; }));
}

// A block walks down the matrix, with its share of the weight's gradient in registers.
template <typename Half>
__global__ void __launch_bounds__(1024)
    BackwardKernel(const __grid_constant__ ops::TokenGateBackward op, float* partials) {
  AwaitPreviousKernel();
  // Two sets take turns, which leaves one barrier for each sum.
  __shared__ float shared[2][kWarp];
  const int col = threadIdx.x * kVector;
  const bool live = col < op.x.cols;
  const Floats weight = LoadIf(live, op.weight.as<float>() + col).Unpack();
  Floats d_weight = {};
  for (int row = blockIdx.x, turn = 0; row < op.x.rows; row += gridDim.x, turn ^= 1) {
    Half* sink = At<Half>(op.d_input.tensor, row, col);
    const Floats x = LoadIf(live, At<Half>(op.x, row, col)).Unpack();
    const Floats input = LoadIf(live, At<Half>(op.input, row, col)).Unpack();
    const Floats d_out = LoadIf(live, At<Half>(op.d_out, row, col)).Unpack();
    const Floats d_input = LoadIf(live && op.d_input.accumulate, sink).Unpack();
    const float gate = op.gates.as<float>()[row];
    const float d_logit = BlockSum(Dot(x, d_out), shared[turn]) * gate * (1 - gate);
    if (!live) continue;
    if (col == 0 && op.d_term.data)
      Store(At<Half>(op.d_term, row, 0), Floats{op.term_scale * d_logit});
    Store(At<Half>(op.d_x, row, col), EachOf([&](int j) { return gate * d_out[j]; }));
    Store(sink, EachOf([&](int j) { return d_input[j] + d_logit * weight[j]; }));
    d_weight = EachOf([&](int j) { return d_weight[j] + d_logit * input[j]; });
  }
  if (live) Store(partials + blockIdx.x * op.x.cols + col, d_weight);
}

int ThreadsFor(const Tensor& x) { return RoundUp(x.cols / kVector, kWarp); }

void Forward(const Launch& launch, const ops::TokenGate& op) {
  WithHalf(op.x, [&]<typename Half>(Half) {
    Enqueue(launch, ForwardKernel<Half>, {op.x.rows, ThreadsFor(op.x)}, op);
  });
}

void Backward(const Launch& launch, const ops::TokenGateBackward& op) {
  const int blocks = std::min<int64_t>(kMostPartials, op.x.rows);
  WithHalf(op.x, [&]<typename Half>(Half) {
    Enqueue(launch, BackwardKernel<Half>, {blocks, ThreadsFor(op.x)}, op,
            static_cast<float*>(launch.scratch));
  });
  StorePartialSums(launch, blocks, op.d_weight);
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace
}  // namespace octet::cuda
