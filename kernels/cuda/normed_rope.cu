#include <algorithm>

#include "kernels/cuda/operand_writer.cuh"

// Eight lanes take a head of one row, each with eight rotated pairs, so a head's sums are three
// shuffles. Heads of fewer than 128 values leave lanes idle.

namespace octet::cuda {
namespace {

constexpr int kHeadLanes = 8;
constexpr int kLargestHead = 2 * kHeadLanes * kVector;
constexpr int kHeadsInBlock = kThreads / kHeadLanes;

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
struct Part {
  __device__ Part(const NormedRopeArgs& args, unsigned number) : args(args) {
    const AttentionShape& shape = args.rotation.shape;
    const unsigned heads = shape.heads + 2 * shape.kv_heads;
    const int head = number % heads;
    row = number / heads;
    half = shape.head_dim / 2;
    pair = threadIdx.x % kHeadLanes * kVector;
    col = head * shape.head_dim + pair;
    is_query = head < shape.heads;
    is_value = head >= shape.heads + shape.kv_heads;
    inside = row < args.qkv.rows && pair < half;
    live = inside && row < args.rotation.packing.tokens;
  }

  __device__ bool rotated() const { return live && !is_value; }

  template <typename Half>
  __device__ Half* In(const Qkv& qkv) const {
    if (is_query) return At<Half>(qkv.query, row, col);
    if (!is_value) return At<Half>(qkv.key, row, col - qkv.query.cols);
    return At<Half>(qkv.value, row, col - qkv.query.cols - qkv.key.cols);
  }

  __device__ Pairs Weight() const {
    const Tensor& weight = is_query ? args.query_weight : args.key_weight;
    return LoadPairs(rotated(), weight.as<float>() + pair, half);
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
    return sum / (2 * half);
  }

  // By the row's angles, or with `sign` -1 back again. Only for a part that is rotated.
  __device__ Pairs Turn(const Pairs& values, float sign) const {
    const int position = args.rotation.packing.positions.as<int32_t>()[row];
    const auto [cosines, sines] =
        LoadPairs(true, At<float>(args.rotation.table, position, pair), half);
    Pairs turned;
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      turned.first[j] = values.first[j] * cosines[j] - sign * values.second[j] * sines[j];
      turned.second[j] = values.second[j] * cosines[j] + sign * values.first[j] * sines[j];
    }
    return turned;
  }

  const NormedRopeArgs& args;
  int row, col, half, pair;
  bool is_query, is_value, inside, live;
};

template <typename Half>
__global__ void __launch_bounds__(kThreads)
    ForwardKernel(const __grid_constant__ NormedRopeArgs args) {
  const Part part(args, ThreadInGrid() / kHeadLanes);
  Pairs x = LoadPairs(part.live, At<Half>(args.qkv, part.row, part.col), part.half);
  const float inverse = rsqrtf(part.Mean(Times(x, x)) + args.epsilon);
  if (part.rotated()) x = part.Turn(Times(Scaled(inverse, x), part.Weight()), 1);
  if (!part.inside) return;
  Store(part.In<Half>(args.rotated), x.first);
  Store(part.In<Half>(args.rotated) + part.half, x.second);
}

// Writes the sum over the block's heads to `partial`. `warps` is in shared memory.
__device__ void StoreBlockSums(Pairs sums, int head_dim, float (*warps)[kLargestHead],
                               float* partial) {
  const int pair = threadIdx.x % kWarp * kVector;
#pragma unroll
  for (int j = 0; j < kVector; ++j) {
#pragma unroll
    for (int distance = kHeadLanes; distance < kWarp; distance *= 2) {
      sums.first[j] += __shfl_xor_sync(kAllLanes, sums.first[j], distance);
      sums.second[j] += __shfl_xor_sync(kAllLanes, sums.second[j], distance);
    }
    if (pair < head_dim / 2) {
      warps[threadIdx.x / kWarp][pair + j] = sums.first[j];
      warps[threadIdx.x / kWarp][head_dim / 2 + pair + j] = sums.second[j];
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
template <Output kOutput>
__global__ void __launch_bounds__(kThreads, 2)
    BackwardKernel(const __grid_constant__ NormedRopeBackwardArgs args, unsigned heads,
                   float* partials) {
  using Half = HalfOf<kOutput>;
  OperandWriter<kOutput> writer(args.d_qkv);
  Pairs d_query_weight = {};
  Pairs d_key_weight = {};
  for (unsigned first = blockIdx.x * kHeadsInBlock; first < heads;
       first += gridDim.x * kHeadsInBlock) {
    const Part part(args.forward, first + threadIdx.x / kHeadLanes);
    const Pairs x =
        LoadPairs(part.rotated(), At<Half>(args.forward.qkv, part.row, part.col), part.half);
    Pairs gradient = LoadPairs(part.live, part.In<Half>(args.d_rotated), part.half);
    const float inverse = rsqrtf(part.Mean(Times(x, x)) + args.forward.epsilon);
    const Pairs normed = Scaled(inverse, x);
    if (part.rotated()) {
      gradient = part.Turn(gradient, -1);
      AddScaled(d_query_weight, part.is_query ? 1 : 0, Times(gradient, normed));
      AddScaled(d_key_weight, part.is_query ? 0 : 1, Times(gradient, normed));
      gradient = Times(gradient, part.Weight());
    }
    const float along_x = part.Mean(Times(gradient, normed));
    if (part.rotated()) {
      AddScaled(gradient, -along_x, normed);
      gradient = Scaled(inverse, gradient);
    }
    writer.Put(part.inside, part.row, part.col, gradient.first);
    writer.Put(part.inside, part.row, part.col + part.half, gradient.second);
  }
  writer.Record();

  if constexpr (kOutput != Output::kMeasure) {
    __shared__ float warps[2][kThreads / kWarp][kLargestHead];
    const int width = args.forward.rotation.shape.head_dim;
    StoreBlockSums(d_query_weight, width, warps[0], partials + blockIdx.x * width);
    StoreBlockSums(d_key_weight, width, warps[1], partials + (gridDim.x + blockIdx.x) * width);
  }
}

int64_t CountHeads(const NormedRopeArgs& args) {
  return args.qkv.size() / args.rotation.shape.head_dim;
}

}  // namespace

void NormedRope(const Launch& launch, const NormedRopeArgs& args) {
  WithHalf(args.qkv, [&]<typename Half>(Half) {
    ForwardKernel<Half>
        <<<BlocksFor(CountHeads(args) * kHeadLanes), kThreads, 0, launch.stream>>>(args);
  });
}

void NormedRopeBackward(const Launch& launch, const NormedRopeBackwardArgs& args) {
  const int64_t heads = CountHeads(args.forward);
  const int blocks = std::min<int64_t>(
      {launch.multiprocessors * 4, kMostPartials, DivideUp(heads, kHeadsInBlock)});
  ForEachLaunch(launch, args.d_qkv, [&](auto output) {
    BackwardKernel<decltype(output)::value>
        <<<blocks, kThreads, 0, launch.stream>>>(args, heads, static_cast<float*>(launch.scratch));
  });
  StorePartialSums(launch, blocks, args.d_query_weight, args.d_key_weight);
  if (args.d_qkv.transposed) TransposeFp8(launch, args.d_qkv.values, args.d_qkv.transposed);
}

}  // namespace octet::cuda
