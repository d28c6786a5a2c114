#include "kernels/cuda/routing.cuh"
#include "kernels/cuda/samples.cuh"
#include "kernels/cuda/vector.cuh"
#include "kernels/ops/linear.h"

// The router's GEMMs run on the 16-bit tensor cores. An FP32 value is the sum of three 16-bit
// terms, so the logits are those of FP32 arithmetic. Backward takes two terms of each factor.

namespace octet::cuda {
namespace {

template <typename Half>
struct Terms {
  __device__ explicit Terms(float value) {
#pragma unroll
    for (Half& term : terms) {
      term = value;
      value -= static_cast<float>(term);
    }
  }

  Half terms[kRouterTerms];
};

// The matrices in the scratch memory. Each has three blocks, of the experts and their padding.
struct Scratch {
  Scratch(const Launch& launch, const Tensor& router, const Tensor& x, DType of_logits)
      : block(RoundUp(router.rows, kVector)),
        weights{launch.scratch, x.dtype, kRouterTerms * block, x.cols},
        logits{weights.as<char>() + RoundUp(weights.bytes(), 256), of_logits, x.rows,
               weights.rows} {}

  int block;
  Tensor weights;
  Tensor logits;
};

// `last` is the term that the third block gets.
template <typename Half>
__global__ void __launch_bounds__(kThreads)
    SplitKernel(const Tensor router, const Tensor weights, int last) {
  AwaitPreviousKernel();
  const int64_t block_size = weights.size() / kRouterTerms;
  const int64_t index = ThreadInGrid();
  if (index >= block_size) return;
  const auto [terms] = Terms<Half>(index < router.size() ? router.as<float>()[index] : 0);
  weights.as<Half>()[index] = terms[0];
  weights.as<Half>()[block_size + index] = terms[1];
  weights.as<Half>()[2 * block_size + index] = last == 0 ? terms[0] : terms[2];
}

void Split(const Launch& launch, const Tensor& router, const Tensor& weights, int last) {
  WithHalf(weights, [&]<typename Half>(Half) {
    Enqueue(launch, SplitKernel<Half>, {BlocksFor(weights.size() / kRouterTerms), kThreads}, router,
            weights, last);
  });
}

// A warp takes a row. Each lane reads back only what it wrote.
__device__ void Softmax(const float* logits, int block, const float* bias, int experts,
                        float* probabilities) {
  const int lane = threadIdx.x % kWarp;
  float largest = -INFINITY;
  for (int expert = lane; expert < experts; expert += kWarp) {
    probabilities[expert] = logits[expert] + (logits[block + expert] + logits[2 * block + expert]);
    if (bias != nullptr) probabilities[expert] += bias[expert];
    largest = fmaxf(largest, probabilities[expert]);
  }
  largest = WarpMax(largest);
  float sum = 0;
  for (int expert = lane; expert < experts; expert += kWarp)
    sum += probabilities[expert] = expf(probabilities[expert] - largest);
  sum = WarpSum(sum);
  for (int expert = lane; expert < experts; expert += kWarp) probabilities[expert] /= sum;
}

// Returns the sum of the chosen probabilities, which it leaves in `weights`. Probabilities order as
// their bits do, so the experts differ also if those are NaN.
__device__ float ChooseLikeliest(const float* probabilities, const ops::ExpertShape& experts,
                                 int32_t* choices, float* weights) {
  const int lane = threadIdx.x % kWarp;
  uint64_t last = ~uint64_t{0};
  float sum = 0;
  for (int slot = 0; slot < experts.per_token; ++slot) {
    uint64_t best = 0;
    for (unsigned expert = lane; expert < experts.count; expert += kWarp) {
      const uint64_t key = uint64_t{__float_as_uint(fabsf(probabilities[expert]))} << 32 | ~expert;
      if (key < last) best = max(best, key);
    }
    last = WarpMax(best);
    const float probability = __uint_as_float(last >> 32);
    sum += probability;
    if (lane == slot % kWarp) {
      choices[slot] = ~static_cast<uint32_t>(last);
      weights[slot] = probability;
    }
  }
  return sum;
}

__global__ void __launch_bounds__(kThreads)
    RouteKernel(const __grid_constant__ ops::Route op, const Scratch scratch) {
  AwaitPreviousKernel();
  const int row = ThreadInGrid() / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (row >= op.x.rows) return;
  const ops::ExpertShape& experts = op.settings.experts;
  float* probabilities = At<float>(op.probabilities, row, 0);
  int32_t* choices = At<int32_t>(op.choices, row, 0);
  float* weights = At<float>(op.weights, row, 0);
  if (row >= op.tokens) {
    for (int expert = lane; expert < experts.count; expert += kWarp) probabilities[expert] = 0;
    for (int slot = lane; slot < experts.per_token; slot += kWarp) {
      choices[slot] = -1;
      weights[slot] = 0;
    }
    return;
  }
  Softmax(At<float>(scratch.logits, row, 0), scratch.block, op.bias.as<float>(), experts.count,
          probabilities);
  const float sum = ChooseLikeliest(probabilities, experts, choices, weights);
  if (!op.settings.normalize) return;
  for (int slot = lane; slot < experts.per_token; slot += kWarp) weights[slot] /= sum;
}

void RunGemm(const Launch& launch, const ops::Gemm& gemm) {
  Kernels::Run(launch, OpCall::Of(gemm));
}

void Route(const Launch& launch, const ops::Route& op) {
  const Scratch scratch(launch, op.router, op.x, DType::kF32);
  Split(launch, op.router, scratch.weights, /*last=*/2);
  RunGemm(launch, {{op.x}, {scratch.weights}, {}, scratch.logits});
  Enqueue(launch, RouteKernel, {BlocksFor(op.x.rows * kWarp), kThreads}, op, scratch);
}

// A warp takes a row, and writes the gradient of its logits as its first term twice and then its
// second. The arithmetic is the CPU kernel's.
template <typename Half>
__global__ void __launch_bounds__(kThreads)
    LogitsGradientKernel(const __grid_constant__ ops::RouteBackward op, const Scratch scratch) {
  AwaitPreviousKernel();
  const int row = ThreadInGrid() / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (row >= op.x.rows) return;
  Half* out = At<Half>(scratch.logits, row, 0);
  if (row >= op.packing.tokens) {
    for (int col = lane; col < scratch.logits.cols; col += kWarp) out[col] = 0.0F;
    return;
  }
  const ops::ExpertShape& experts = op.settings.experts;
  const bool normalize = op.settings.normalize;
  const float* probabilities = At<float>(op.probabilities, row, 0);
  const int32_t* choices = At<int32_t>(op.choices, row, 0);
  const float* d_weights = At<float>(op.d_weights, row, 0);
  float chosen = 0;
  float of_weights = 0;
  for (int slot = lane; slot < experts.per_token; slot += kWarp) {
    chosen += probabilities[choices[slot]];
    of_weights += d_weights[slot] * probabilities[choices[slot]];
  }
  const float divisor = normalize ? WarpSum(chosen) : 1;
  of_weights = WarpSum(of_weights) / divisor;

  const int sample = SampleOf(op.packing, row);
  const float* counts = At<float>(op.sums.choices, sample, 0);
  const float balance =
      op.loss.scale * op.settings.balance_weight * BalanceFactor(experts, op.sums, sample);
  float mean = 0;
  for (int expert = lane; expert < experts.count; expert += kWarp)
    mean += balance * counts[expert] * probabilities[expert];
  mean = WarpSum(mean) + (normalize ? 0 : of_weights);

  for (int expert = lane; expert < scratch.block; expert += kWarp) {
    float gradient = 0;
    if (expert < experts.count) {
      gradient = balance * counts[expert];
      for (int slot = 0; slot < experts.per_token; ++slot) {
        if (choices[slot] == expert)
          gradient += (d_weights[slot] - (normalize ? of_weights : 0)) / divisor;
      }
      gradient = probabilities[expert] * (gradient - mean);
    }
    const auto [terms] = Terms<Half>(gradient);
    out[expert] = out[scratch.block + expert] = terms[0];
    out[2 * scratch.block + expert] = terms[1];
  }
}

// A block takes one expert.
template <typename Half>
__global__ void __launch_bounds__(kThreads)
    BiasGradientKernel(const Scratch scratch, const GradientSink d_bias) {
  AwaitPreviousKernel();
  __shared__ float shared[kWarp];
  float sum = 0;
#pragma unroll 8
  for (int row = threadIdx.x; row < scratch.logits.rows; row += kThreads) {
    const Half* terms = At<Half>(scratch.logits, row, scratch.block + blockIdx.x);
    sum += static_cast<float>(terms[0]) + static_cast<float>(terms[scratch.block]);
  }
  sum = BlockSum(sum, shared);
  float& gradient = d_bias.tensor.as<float>()[blockIdx.x];
  if (threadIdx.x == 0) gradient = sum + (d_bias.accumulate ? gradient : 0);
}

void RouteBackward(const Launch& launch, const ops::RouteBackward& op) {
  using enum ops::GemmRole;
  const Scratch scratch(launch, op.router, op.x, op.x.dtype);
  WithHalf(op.x, [&]<typename Half>(Half) {
    Enqueue(launch, LogitsGradientKernel<Half>, {BlocksFor(op.x.rows * kWarp), kThreads}, op,
            scratch);
    if (op.d_bias.tensor)
      Enqueue(launch, BiasGradientKernel<Half>, {op.router.rows, kThreads}, scratch, op.d_bias);
  });
  for (GradientSink sink = op.d_router; const int block : {1, 2}) {
    if (!sink.tensor) break;
    const ops::Factor term = {
        scratch.logits, true, nullptr, {block * scratch.block, op.router.rows}};
    RunGemm(launch, {term, {op.x, true}, ops::AddendOf(sink), sink.tensor, kWeightGradient});
    sink.accumulate = true;
  }
  if (!op.d_x.tensor) return;
  Split(launch, op.router, scratch.weights, /*last=*/0);
  RunGemm(launch, {{scratch.logits},
                   {scratch.weights, true},
                   ops::AddendOf(op.d_x),
                   op.d_x.tensor,
                   kInputGradient});
}

const bool kRegistered = Kernels::Register(Route, RouteBackward);

}  // namespace
}  // namespace octet::cuda
