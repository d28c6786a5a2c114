#include "kernels/cuda/operand_writer.cuh"
#include "kernels/cuda/rope.cuh"
#include "kernels/cuda/tile.cuh"
#include "kernels/ops/rope.h"

namespace octet::cuda {
namespace {

// Eight values turned against their partners: own * cos + sign * partner * sin.
__device__ Floats Turn(const ops::Rotation& rotation, int position, int pair, float sign,
                       const Floats& own, const Floats& partner) {
  const float* angles = At<float>(rotation.table, position, pair);
  const Floats cosines = Load(angles).Unpack();
  const Floats sines = Load(angles + rotation.pairs()).Unpack();
  Floats turned;
#pragma unroll
  for (int j = 0; j < kVector; ++j) turned[j] = own[j] * cosines[j] + sign * partner[j] * sines[j];
  return turned;
}

// Where a column of the joint projection lies among the three matrices.
struct Place {
  __device__ Place(const ops::Qkv& qkv, int joint_col) {
    const int key_col = joint_col - qkv.query.cols;
    const int value_col = key_col - qkv.key.cols;
    rotated = value_col < 0;
    matrix = key_col < 0 ? &qkv.query : rotated ? &qkv.key : &qkv.value;
    col = key_col < 0 ? joint_col : rotated ? key_col : value_col;
  }

  const Tensor* matrix;
  int col;
  bool rotated;
};

// A thread owns eight pairs.
template <typename Half>
__global__ void __launch_bounds__(kThreads) ForwardKernel(const __grid_constant__ ops::Rope args) {
  AwaitPreviousKernel();
  const int half = args.rotation.shape.head_dim / 2;
  const unsigned per_row = args.qkv.cols / (2 * kVector);
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  const int row = thread / per_row;
  if (row >= args.qkv.rows) return;
  const int pair = thread % per_row * kVector % half;
  const auto [turns, in_head, distance] = PairPlace(args.rotation, pair);
  const int col = thread % per_row * kVector / half * 2 * half + in_head;
  const Place place(args.rotated, col);

  const bool live = row < args.rotation.packing.tokens;
  const Half* source = At<Half>(args.qkv, row, col);
  const Packed<Half> halves[] = {LoadIf(live, source), LoadIf(live, source + distance)};
  const int position = args.rotation.packing.positions.as<int32_t>()[row];
  Floats first = halves[0].Unpack();
  Floats second = halves[1].Unpack();
  if (live && args.input_bias) {
    const Floats first_bias = Load(args.input_bias.as<float>() + col).Unpack();
    const Floats second_bias = Load(args.input_bias.as<float>() + col + distance).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      first[j] += first_bias[j];
      second[j] += second_bias[j];
    }
  }
  if (live && place.rotated && turns) {
    const Floats turned = Turn(args.rotation, position, pair, -1, first, second);
    second = Turn(args.rotation, position, pair, 1, second, first);
    first = turned;
  }
  Half* target = At<Half>(*place.matrix, row, place.col);
  Store(target, first);
  Store(target + distance, second);
}

template <Output kOutput>
__global__ void __launch_bounds__(kThreads, 3)
    BackwardKernel(const __grid_constant__ ops::RopeBackward args, float* partials) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  const AttentionShape& shape = args.rotation.shape;
  const Patch patch(args.d_qkv.rows(), args.d_qkv.cols());
  const auto [source, col, query_or_key] = Place(args.d_rotated, patch.col);
  const int half = args.rotation.pairs();
  const int in_head = col % shape.head_dim;
  const bool rotated = query_or_key && in_head < 2 * half;
  const bool first_half = in_head < half;

  // Padding rows are zeros at position 0, so all rows take one path and their loads overlap.
  int positions[kPatchRows];
  Packed<Half> own[kPatchRows], partner[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    const bool live = patch.Inside(i) && patch.row + i < args.rotation.packing.tokens;
    const Half* address = At<Half>(*source, patch.row + i, col);
    positions[i] = live ? args.rotation.packing.positions.as<int32_t>()[patch.row + i] : 0;
    own[i] = LoadIf(live, address);
    partner[i] = LoadIf(live && rotated, address + (first_half ? half : -half));
  }
  Floats values[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) values[i] = own[i].Unpack();
  if (rotated) {
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
      values[i] = Turn(args.rotation, positions[i], first_half ? in_head : in_head - half,
                       first_half ? 1 : -1, values[i], partner[i].Unpack());
    }
  }

  OperandWriter<kOutput> writer(args.d_qkv);
  uint2 codes[kPatchRows];
  Floats sums = {};
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
#pragma unroll
    for (int j = 0; j < kVector; ++j) sums[j] += values[i][j];
    codes[i] = writer.Put(patch.Inside(i), patch.row + i, patch.col, values[i]);
  }
  __shared__ TransposedTile tile;
  if constexpr (IsFp8(kOutput)) tile.Stage(codes);
  writer.Record();
  if constexpr (IsFp8(kOutput)) tile.Flush(patch, args.d_qkv.transposed);
  if (kOutput != Output::kMeasure && args.d_bias.tensor) StoreTileSums(patch, sums, partials);
}

void Rope(const Launch& launch, const ops::Rope& args) {
  WithHalf(args.qkv, [&]<typename Half>(Half) {
    Enqueue(launch, ForwardKernel<Half>, {BlocksFor(args.qkv.size() / (2 * kVector)), kThreads},
            args);
  });
}

void RopeBackward(const Launch& launch, const ops::RopeBackward& args) {
  const dim3 tiles = TilesOver(args.d_qkv.rows(), args.d_qkv.cols());
  ForEachLaunch(launch, args.d_qkv, [&](auto output) {
    Enqueue(launch, BackwardKernel<decltype(output)::value>, {tiles, kThreads}, args,
            static_cast<float*>(launch.scratch));
  });
  StorePartialSums(launch, tiles.y, args.d_bias);
}

const bool kRegistered = Kernels::Register(Rope, RopeBackward);

}  // namespace
}  // namespace octet::cuda
