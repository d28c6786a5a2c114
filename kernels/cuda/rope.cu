#include "kernels/cuda/operand_writer.cuh"
#include "kernels/cuda/tile.cuh"

namespace octet::cuda {
namespace {

// Eight values turned against their partners half a head away: own * cos + sign * partner * sin.
__device__ Floats Turn(const Rotation& rotation, int row, int pair, float sign, const Floats& own,
                       const Floats& partner) {
  const float* angles =
      At<float>(rotation.table, rotation.packing.positions.as<int32_t>()[row], pair);
  const Floats cosines = Load(angles).Unpack();
  const Floats sines = Load(angles + rotation.shape.head_dim / 2).Unpack();
  Floats turned;
#pragma unroll
  for (int j = 0; j < kVector; ++j) turned[j] = own[j] * cosines[j] + sign * partner[j] * sines[j];
  return turned;
}

// A thread owns eight pairs, so it can work in place. Value heads are visited only for their bias.
__global__ void __launch_bounds__(kThreads)
    ForwardKernel(const __grid_constant__ RopeArgs args, int heads_visited) {
  const AttentionShape& shape = args.rotation.shape;
  const int half = shape.head_dim / 2;
  const unsigned per_head = half / kVector;
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  const int row = thread / (per_head * heads_visited);
  if (row >= args.rotation.packing.tokens) return;
  const int head = thread / per_head % heads_visited;
  const int pair = thread % per_head * kVector;
  const int col = head * shape.head_dim + pair;

  Bf16* address = At<Bf16>(args.qkv, row, col);
  Floats first = Load(address).Unpack();
  Floats second = Load(address + half).Unpack();
  if (args.bias) {
    const Floats first_bias = Load(args.bias.as<float>() + col).Unpack();
    const Floats second_bias = Load(args.bias.as<float>() + col + half).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      first[j] += first_bias[j];
      second[j] += second_bias[j];
    }
  }
  if (head < shape.heads + shape.kv_heads) {
    const Floats turned = Turn(args.rotation, row, pair, -1, first, second);
    second = Turn(args.rotation, row, pair, 1, second, first);
    first = turned;
  }
  Store(address, first);
  Store(address + half, second);
}

// Writes the tile's column sums to its row of `partials`.
__device__ void StoreTileSums(const Patch& patch, Floats sums, float* partials) {
  __shared__ float warps[kThreads / kWarp][kTileCols];
#pragma unroll
  for (int j = 0; j < kVector; ++j) {
#pragma unroll
    for (int distance = kPatchesAcross; distance < kWarp; distance *= 2) {
      sums[j] += __shfl_xor_sync(kAllLanes, sums[j], distance);
    }
    if (const int lane = threadIdx.x % kWarp; lane < kPatchesAcross) {
      warps[threadIdx.x / kWarp][lane * kVector + j] = sums[j];
    }
  }
  __syncthreads();
  const int col = blockIdx.x * kTileCols + threadIdx.x;
  if (threadIdx.x >= kTileCols || col >= patch.cols) return;
  float sum = 0;
  for (const auto& warp : warps) sum += warp[threadIdx.x];
  partials[blockIdx.y * patch.cols + col] = sum;
}

template <Output kOutput>
__global__ void __launch_bounds__(kThreads)
    BackwardKernel(const __grid_constant__ RopeBackwardArgs args, float* partials) {
  const AttentionShape& shape = args.rotation.shape;
  const Patch patch(args.d_qkv.rows(), args.d_qkv.cols());
  const int key_col = patch.col - shape.query_width();
  const int value_col = key_col - shape.kv_width();
  const bool rotated = value_col < 0;
  const Tensor& source = key_col < 0 ? args.d_rotated.query
                         : rotated   ? args.d_rotated.key
                                     : args.d_rotated.value;
  const int col = key_col < 0 ? patch.col : rotated ? key_col : value_col;
  const int half = shape.head_dim / 2;
  const bool first_half = col % shape.head_dim < half;

  bool live[kPatchRows];
  Packed<Bf16> own[kPatchRows], partner[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    live[i] = patch.Inside(i) && patch.row + i < args.rotation.packing.tokens;
    const Bf16* address = At<Bf16>(source, patch.row + i, col);
    own[i] = LoadIf(live[i], address);
    partner[i] = LoadIf(live[i] && rotated, address + (first_half ? half : -half));
  }

  OperandWriter<kOutput> writer(args.d_qkv);
  uint2 codes[kPatchRows];
  Floats sums = {};
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    Floats values = own[i].Unpack();
    if (live[i] && rotated) {
      values = Turn(args.rotation, patch.row + i, col % half, first_half ? 1 : -1, values,
                    partner[i].Unpack());
    }
#pragma unroll
    for (int j = 0; j < kVector; ++j) sums[j] += values[j];
    codes[i] = writer.Put(patch.Inside(i), patch.row + i, patch.col, values);
  }
  __shared__ TransposedTile tile;
  if constexpr (IsFp8(kOutput)) tile.Stage(codes);
  writer.Record();
  if constexpr (IsFp8(kOutput)) tile.Flush(patch, args.d_qkv.transposed);
  if (kOutput != Output::kMeasure && args.d_bias.tensor) StoreTileSums(patch, sums, partials);
}

}  // namespace

void Rope(const Launch& launch, const RopeArgs& args) {
  const AttentionShape& shape = args.rotation.shape;
  const int heads = shape.heads + (args.bias ? 2 : 1) * shape.kv_heads;
  const int64_t threads = args.qkv.rows * heads * (shape.head_dim / 2 / kVector);
  ForwardKernel<<<BlocksFor(threads), kThreads, 0, launch.stream>>>(args, heads);
}

void RopeBackward(const Launch& launch, const RopeBackwardArgs& args) {
  const dim3 tiles = TilesOver(args.d_qkv.rows(), args.d_qkv.cols());
  ForEachLaunch(launch, args.d_qkv, [&](auto output) {
    BackwardKernel<decltype(output)::value>
        <<<tiles, kThreads, 0, launch.stream>>>(args, static_cast<float*>(launch.scratch));
  });
  if (args.d_bias.tensor) StorePartialSums(launch, tiles.y, args.d_bias);
}

}  // namespace octet::cuda
