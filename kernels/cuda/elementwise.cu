#include "kernels/cuda/tile.cuh"
#include "kernels/device/random.h"
#include "kernels/ops/elementwise.h"

namespace octet::cuda {
namespace {

// Each of these changes eight values of a row.
template <typename Half>
struct Plus {
  Tensor other;

  __device__ void operator()(int64_t row, int64_t col, Floats& values) const {
    const Floats addend = Load(At<Half>(other, row, col)).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] += addend[j];
  }
};

struct Times {
  float factor;

  __device__ void operator()(int64_t, int64_t, Floats& values) const {
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] *= factor;
  }
};

struct PlusNoise {
  const ops::RowNoise* rows;

  __device__ void operator()(int64_t row, int64_t col, Floats& values) const {
    const ops::RowNoise noise = rows[row];
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] += noise.bound * RandomUniform(noise.key, col + j);
  }
};

struct PlusBias {
  const float* bias;

  __device__ void operator()(int64_t, int64_t col, Floats& values) const {
    const Floats addend = Load(bias + col).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] += addend[j];
  }
};

template <typename Half, typename Change>
__global__ void __launch_bounds__(kThreads)
    MapKernel(const Tensor in, const Change change, const Tensor out) {
  AwaitPreviousKernel();
  const int64_t row = ThreadInGrid() * kVector / out.cols;
  const int64_t col = ThreadInGrid() * kVector % out.cols;
  if (row >= out.rows) return;
  Floats values = Load(At<Half>(in, row, col)).Unpack();
  change(row, col, values);
  Store(At<Half>(out, row, col), values);
}

template <typename Change>
void Map(const Launch& launch, const Tensor& in, const Change& change, const Tensor& out) {
  if (out.rows == 0) return;
  WithHalf(out, [&]<typename Half>(Half) {
    Enqueue(launch, MapKernel<Half, Change>, {BlocksFor(out.size() / kVector), kThreads}, in,
            change, out);
  });
}

template <typename Half>
__global__ void __launch_bounds__(kThreads)
    BiasGradientKernel(const Tensor d_out, float* partials) {
  AwaitPreviousKernel();
  const Patch patch(d_out.rows, d_out.cols);
  Floats sums = {};
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    const Floats values =
        LoadIf(patch.Inside(i), At<Half>(d_out, patch.row + i, patch.col)).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) sums[j] += values[j];
  }
  StoreTileSums(patch, sums, partials);
}

void Add(const Launch& launch, const ops::Add& op) {
  WithHalf(op.out,
           [&]<typename Half>(Half) { Map(launch, op.left, Plus<Half>{op.right}, op.out); });
}

void Scale(const Launch& launch, const ops::Scale& op) {
  Map(launch, op.x, Times{op.RoundedFactor()}, op.out);
}

void AddNoise(const Launch& launch, const ops::AddNoise& op) {
  Map(launch, op.out, PlusNoise{op.noise.as<ops::RowNoise>()}, op.out.FirstRows(op.noise.rows));
}

void AddBias(const Launch& launch, const ops::AddBias& op) {
  Map(launch, op.out, PlusBias{op.bias.as<float>()}, op.out.FirstRows(op.tokens));
}

void BiasGradient(const Launch& launch, const ops::BiasGradient& op) {
  const Tensor& d_out = op.d_out;
  const dim3 tiles = TilesOver(d_out.rows, d_out.cols);
  WithHalf(d_out, [&]<typename Half>(Half) {
    Enqueue(launch, BiasGradientKernel<Half>, {tiles, kThreads}, d_out,
            static_cast<float*>(launch.scratch));
  });
  StorePartialSums(launch, tiles.y, op.d_bias);
}

const bool kRegistered = Kernels::Register(Add, Scale, AddNoise, AddBias, BiasGradient);

}  // namespace
}  // namespace octet::cuda
