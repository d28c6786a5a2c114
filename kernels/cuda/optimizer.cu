#include <type_traits>

#include "kernels/cuda/blocks.cuh"
#include "kernels/ops/optimizer.h"

namespace octet::cuda {
namespace {

template <typename Weight, typename Moment>
__device__ void UpdateAndRound(const ops::AdamW& args, int64_t position, float gradient,
                               float& weight, float& first, float& second) {
  ops::AdamWUpdate(args, gradient, weight, first, second);
  const uint64_t noise = RandomBits(args.rounding_key, position);
  if constexpr (std::is_same_v<Weight, Bf16>) weight = RoundToBf16Stochastically(weight, noise);
  if constexpr (std::is_same_v<Moment, Bf16>) {
    first = RoundToBf16Stochastically(first, noise >> ops::kFirstMomentShift);
    second = RoundToBf16Stochastically(second, noise >> ops::kSecondMomentShift);
  }
}

// All threads of the block call it, each with its new weights or with zeros.
__device__ void Measure(const ops::AdamW& args, const Floats& weights) {
  if (args.scale == nullptr) return;
  __shared__ unsigned warps[kThreads / kWarp];
  const unsigned own = __float_as_uint(BlockAmax(weights));
  if (Lane() == 0) warps[threadIdx.x / kWarp] = own;
  __syncthreads();
  if (threadIdx.x >= kWarp) return;
  const unsigned largest = __reduce_max_sync(kAllLanes, warps[Lane() % (kThreads / kWarp)]);
  if (Lane() == 0) atomicMax(reinterpret_cast<unsigned*>(&args.scale->measured), largest);
}

// For FP32 and BF16 alone, which it moves at the memory's full speed.
template <typename Weight, typename Gradient, typename Moment>
__global__ void __launch_bounds__(kThreads) AdamWKernel(const __grid_constant__ ops::AdamW args) {
  AwaitPreviousKernel();
  const int64_t begin = ThreadInGrid() * kVector;
  const int64_t count = args.weight.size() - begin;
  const Gradient* gradients = args.gradient.as<Gradient>() + begin;
  Weight* weights = args.weight.as<Weight>() + begin;
  Moment* firsts = args.first_moment.as<Moment>() + begin;
  Moment* seconds = args.second_moment.as<Moment>() + begin;

  Floats weight = {};
  if (count < kVector) {
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      if (j >= count) break;
      float first = firsts[j], second = seconds[j];
      weight[j] = weights[j];
      UpdateAndRound<Weight, Moment>(args, begin + j, gradients[j], weight[j], first, second);
      weights[j] = weight[j];
      firsts[j] = first;
      seconds[j] = second;
    }
  } else {
    const Floats gradient = Load(gradients).Unpack();
    weight = Load(weights).Unpack();
    Floats first = Load(firsts).Unpack();
    Floats second = Load(seconds).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j)
      UpdateAndRound<Weight, Moment>(args, begin + j, gradient[j], weight[j], first[j], second[j]);
    Store(weights, weight);
    Store(firsts, first);
    Store(seconds, second);
  }
  Measure(args, weight);
}

__global__ void __launch_bounds__(kThreads)
    NarrowAdamWKernel(const __grid_constant__ ops::AdamW args) {
  AwaitPreviousKernel();
  const int64_t begin = ThreadInGrid() * kVector;
  const Floats gradient = LoadStored(args.gradient, begin);
  Floats weight = LoadStored(args.weight, begin);
  Floats first = LoadStored(args.first_moment, begin);
  Floats second = LoadStored(args.second_moment, begin);
#pragma unroll
  for (int j = 0; j < kVector; ++j)
    ops::AdamWUpdate(args, gradient[j], weight[j], first[j], second[j]);
  const Noise noise(args.rounding_key, begin);
  StoreStored(args.weight, begin, weight, noise, 0);
  StoreStored(args.first_moment, begin, first, noise, ops::kFirstMomentShift);
  StoreStored(args.second_moment, begin, second, noise, ops::kSecondMomentShift);
  Measure(args, LoadStored(args.weight, begin));
}

__global__ void __launch_bounds__(kThreads)
    AddStoredKernel(const __grid_constant__ ops::AddStored args) {
  AwaitPreviousKernel();
  const int64_t begin = ThreadInGrid() * kVector;
  Floats sums = LoadStored(args.term, begin);
  const Floats before = args.accumulate ? LoadStored(args.out, begin) : Floats{};
#pragma unroll
  for (int j = 0; j < kVector; ++j) sums[j] += before[j];
  StoreStored(args.out, begin, sums, Noise(args.rounding_key, begin), 0);
}

bool IsWide(const Tensor& tensor) {
  return tensor.dtype == DType::kF32 || tensor.dtype == DType::kBF16;
}

void AddStored(const Launch& launch, const ops::AddStored& args) {
  Enqueue(launch, AddStoredKernel, {BlocksFor(args.out.size() / kVector), kThreads}, args);
}

void AdamW(const Launch& launch, const ops::AdamW& args) {
  const unsigned blocks = BlocksFor(DivideUp(args.weight.size(), kVector));
  if (!IsWide(args.weight) || !IsWide(args.gradient) || !IsWide(args.first_moment)) {
    Enqueue(launch, NarrowAdamWKernel, {blocks, kThreads}, args);
    return;
  }
  WithType(args.weight, [&]<typename Weight>(Weight) {
    WithType(args.gradient, [&]<typename Gradient>(Gradient) {
      WithType(args.first_moment, [&]<typename Moment>(Moment) {
        Enqueue(launch, AdamWKernel<Weight, Gradient, Moment>, {blocks, kThreads}, args);
      });
    });
  });
}

const bool kRegistered = Kernels::Register(AddStored, AdamW);

}  // namespace
}  // namespace octet::cuda
