#include <algorithm>

#include "kernels/cuda/operand_writer.cuh"
#include "kernels/cuda/rope.cuh"
#include "kernels/ops/normed_rope.h"

// Eight lanes take a head of one row, or sixteen one of more than 128 values, each with eight
// pairs, so a head's sums are a few shuffles. Smaller heads leave lanes idle.

namespace octet::cuda {
namespace {

constexpr int kLargestHead = 256;

// Eight values from the first half of a head, and their partners from the second.
struct Pairs {
  Floats first, second;
};

template <typename T>
__device__ Pairs LoadPairs(bool present, const T* address, int half) {
  return {LoadIf(present, address).Unpack(), LoadIf(present, address + half).Unpack()};
}

__device__ Pairs Times(Pairs a, const Pairs& b) {
#pragma unroll
  for (int j = 0; j < kVector; ++j) {
    a.first[j] *= b.first[j];
    a.second[j] *= b.second[j];
  }
  return a;
}

// sum += factor * values
__device__ void AddScaled(Pairs& sum, float factor, const Pairs& values) {
#pragma unroll
  for (int j = 0; j < kVector; ++j) {
    sum.first[j] += factor * values.first[j];
    sum.second[j] += factor * values.second[j];
  }
}

__device__ Pairs Scaled(float factor, const Pairs& values) {
  Pairs scaled = {};
  AddScaled(scaled, factor, values);
  return scaled;
}

// This thread's part of the head with a given number, counted along the rows of the projection.
template <int kHeadLanes>
struct Part {
  __device__ Part(const ops::NormedRope& args, unsigned number)
      : args(args), place(args.rotation, threadIdx.x % kHeadLanes * kVector) {
    const AttentionShape& shape = args.rotation.shape;
    const unsigned heads = shape.heads + 2 * shape.kv_heads;
    const int head = number % heads;
    row = number / heads;
    col = head * shape.head_dim + place.first;
    is_query = head < shape.heads;
    is_value = head >= shape.heads + shape.kv_heads;
    inside = row < args.qkv.rows && threadIdx.x % kHeadLanes * kVector < shape.head_dim / 2;
    live = inside && row < args.rotation.packing.tokens;
  }

  __device__ bool normed() const { return live && !is_value; }

  template <typename Half>
  __device__ Half* In(const ops::Qkv& qkv) const {
    if (is_query) return At<Half>(qkv.query, row, col);
    if (!is_value) return At<Half>(qkv.key, row, col - qkv.query.cols);
    return At<Half>(qkv.value, row, col - qkv.query.cols - qkv.key.cols);
  }

  __device__ Pairs Weight() const {
    const Tensor& weight = is_query ? args.query_weight : args.key_weight;
    Pairs factors = LoadPairs(normed(), weight.as<float>() + place.first, place.distance);
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      factors.first[j] += args.weight_offset;
      factors.second[j] += args.weight_offset;
    }
    return factors;
  }

  // Over the head. Every lane of the warp must call it.
  __device__ float Mean(const Pairs& values) const {
    float sum = 0;
#pragma unroll
    for (int j = 0; j < kVector; ++j) sum += values.first[j] + values.second[j];
#pragma unroll
    for (int distance = 1; distance < kHeadLanes; distance *= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
    return sum / args.rotation.shape.head_dim;
  }

  // By the row's angles, or with `sign` -1 back again. Only for a part that is normed.
  __device__ Pairs Turn(const Pairs& values, float sign) const {
    if (!place.turns) return values;
    const int position = args.rotation.packing.positions.as<int32_t>()[row];
    const auto [cosines, sines] =
        LoadPairs(true, At<float>(args.rotation.table, position, place.first), place.distance);
    Pairs turned;
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      turned.first[j] = values.first[j] * cosines[j] - sign * values.second[j] * sines[j];
      turned.second[j] = values.second[j] * cosines[j] + sign * values.first[j] * sines[j];
    }
    return turned;
  }

  const ops::NormedRope& args;
  PairPlace place;
  int row, col;
  bool is_query, is_value, inside, live;
};

template <int kHeadLanes, typename Half>
__global__ void __launch_bounds__(kThreads)
    ForwardKernel(const __grid_constant__ ops::NormedRope args) {
  AwaitPreviousKernel();
  const Part<kHeadLanes> part(args, ThreadInGrid() / kHeadLanes);
  Pairs x = LoadPairs(part.live, At<Half>(args.qkv, part.row, part.col), part.place.distance);
  const float inverse = rsqrtf(part.Mean(Times(x, x)) + args.epsilon);
  if (part.normed()) x = part.Turn(Times(Scaled(inverse, x), part.Weight()), 1);
  if (!part.inside) return;
  Store(part.template In<Half>(args.rotated), x.first);
  Store(part.template In<Half>(args.rotated) + part.place.distance, x.second);
}

// Writes the sum over the block's heads to `partial`. `warps` is in shared memory.
template <int kHeadLanes>
__device__ void StoreBlockSums(Pairs sums, const ops::Rotation& rotation,
                               float (*warps)[kLargestHead], float* partial) {
  const int head_dim = rotation.shape.head_dim;
  const int pair = threadIdx.x % kWarp * kVector;
  const PairPlace place(rotation, pair);
#pragma unroll
  for (int j = 0; j < kVector; ++j) {
#pragma unroll
    for (int distance = kHeadLanes; distance < kWarp; distance *= 2) {
      sums.first[j] += __shfl_xor_sync(kAllLanes, sums.first[j], distance);
      sums.second[j] += __shfl_xor_sync(kAllLanes, sums.second[j], distance);
    }
    if (pair < head_dim / 2) {
      warps[threadIdx.x / kWarp][place.first + j] = sums.first[j];
      warps[threadIdx.x / kWarp][place.first + place.distance + j] = sums.second[j];
    }
  }
  __syncthreads();
  if (threadIdx.x >= head_dim) return;
  float sum = 0;
  for (int warp = 0; warp < kThreads / kWarp; ++warp) sum += warps[warp][threadIdx.x];
  partial[threadIdx.x] = sum;
}

// A block walks through the heads, so each thread keeps its share of both weights' gradients in
// registers.
template <int kHeadLanes, Output kOutput>
__global__ void __launch_bounds__(kThreads, 2)
    BackwardKernel(const __grid_constant__ ops::NormedRopeBackward args, unsigned heads,
                   float* partials) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  constexpr int kHeadsInBlock = kThreads / kHeadLanes;
  OperandWriter<kOutput> writer(args.d_qkv);
  Pairs d_query_weight = {};
  Pairs d_key_weight = {};
  for (unsigned first = blockIdx.x * kHeadsInBlock; first < heads;
       first += gridDim.x * kHeadsInBlock) {
    const Part<kHeadLanes> part(args.forward, first + threadIdx.x / kHeadLanes);
    const Pairs x = LoadPairs(part.normed(), At<Half>(args.forward.qkv, part.row, part.col),
                              part.place.distance);
    Pairs gradient =
        LoadPairs(part.live, part.template In<Half>(args.d_rotated), part.place.distance);
    const float inverse = rsqrtf(part.Mean(Times(x, x)) + args.forward.epsilon);
    const Pairs normed = Scaled(inverse, x);
    if (part.normed()) {
      gradient = part.Turn(gradient, -1);
      AddScaled(d_query_weight, part.is_query ? 1 : 0, Times(gradient, normed));
      AddScaled(d_key_weight, part.is_query ? 0 : 1, Times(gradient, normed));
      gradient = Times(gradient, part.Weight());
    }
    const float along_x = part.Mean(Times(gradient, normed));
    if (part.normed()) {
      AddScaled(gradient, -along_x, normed);
      gradient = Scaled(inverse, gradient);
    }
    writer.Put(part.inside, part.row, part.col, gradient.first);
    writer.Put(part.inside, part.row, part.col + part.place.distance, gradient.second);
  }
  writer.Record();

  if constexpr (kOutput != Output::kMeasure) {
    __shared__ float warps[2][kThreads / kWarp][kLargestHead];
    const int width = args.forward.rotation.shape.head_dim;
    StoreBlockSums<kHeadLanes>(d_query_weight, args.forward.rotation, warps[0],
                               partials + blockIdx.x * width);
    StoreBlockSums<kHeadLanes>(d_key_weight, args.forward.rotation, warps[1],
                               partials + (gridDim.x + blockIdx.x) * width);
  }
}

int64_t CountHeads(const ops::NormedRope& args) {
  return args.qkv.size() / args.rotation.shape.head_dim;
}

// Calls run(lanes) with the lanes for a head, as a std::integral_constant.
template <typename Run>
void WithLanes(const ops::NormedRope& args, Run run) {
  if (args.rotation.shape.head_dim <= 128) return run(std::integral_constant<int, 8>{});
  run(std::integral_constant<int, 16>{});
}

void NormedRope(const Launch& launch, const ops::NormedRope& args) {
  WithLanes(args, [&](auto lanes) {
    using Lanes = decltype(lanes);
    WithHalf(args.qkv, [&]<typename Half>(Half) {
      Enqueue(launch, ForwardKernel<Lanes::value, Half>,
              {BlocksFor(CountHeads(args) * Lanes::value), kThreads}, args);
    });
  });
}

void NormedRopeBackward(const Launch& launch, const ops::NormedRopeBackward& args) {
  const int64_t heads = CountHeads(args.forward);
  WithLanes(args.forward, [&](auto lanes) {
    using Lanes = decltype(lanes);
    const int blocks = std::min<int64_t>(
        {launch.multiprocessors * 4, kMostPartials, BlocksFor(heads * Lanes::value)});
    ForEachLaunch(launch, args.d_qkv, [&](auto output) {
      Enqueue(launch, BackwardKernel<Lanes::value, decltype(output)::value>, {blocks, kThreads},
              args, heads, static_cast<float*>(launch.scratch));
    });
    StorePartialSums(launch, blocks, args.forward.rotation.shape.head_dim, args.d_query_weight,
                     args.d_key_weight);
  });
  Transpose(launch, args.d_qkv);
}

const bool kRegistered = Kernels::Register(NormedRope, NormedRopeBackward);

}  // namespace
}  // namespace octet::cuda
