#include "kernels/cuda/hopper/gemm_kernel.cuh"
#include "kernels/cuda/hopper/gemms.h"
#include "kernels/ops/expert_shape.h"

// The GEMMs of all experts in one launch. Each block reads the bounds between experts for itself.

namespace octet::cuda::hopper {
namespace {

constexpr int kRows = Cooperative::kRows;

static_assert(ops::ExpertShape::kRowMultiple % kRows == 0, "a tile has the rows of one expert");

template <typename F>
__device__ void Multiply(Consumer<F>& consumer, const FactorMaps& factors, int stages) {
  const float scale = factors.scale();
  consumer.MultiplyInPieces(stages, factors.longest_sum);
  consumer.Scale(scale);
}

// Forward and the input gradient, whose results have a row for each routed row.
template <typename F>
struct RoutedGemm {
  using Factors = F;
  using Schedule = Cooperative;

  // The rows after the last expert's count as its own. They hold zeros.
  __device__ int ExpertOf(int row) const {
    int low = 0;
    for (int high = experts; high - low > 1;) {
      const int middle = (low + high) / 2;
      (starts[middle] <= row ? low : high) = middle;
    }
    return low;
  }
  __device__ bool IsEmpty(int down) const { return down * kCluster * kRows >= starts[experts]; }

  __device__ void Load(Producer<>& producer, int down, int across) const {
    if (IsEmpty(down)) return;
    const int row = Cooperative::FirstRow(down);
    const int expert = ExpertOf(row);
    const bool shared = expert == ExpertOf(row ^ kRows);
    const int col = expert * expert_cols + across * kCols;
    for (int k = 0; k < factors.stages * F::kDepth; k += F::kDepth) {
      const auto stage = producer.Acquire();
      stage.LoadLeft<F>(factors.left, row, k);
      for (int half = 0; half < kCluster; ++half) {
        if (shared && half != BlockInCluster()) continue;
        stage.LoadRightHalf<F>(half, factors.right, col + half * kHalfCols,
                               expert * expert_depth + k, shared);
      }
    }
  }

  __device__ void Compute(Consumer<F>& consumer, int down, int across) const {
    Multiply(consumer, factors, IsEmpty(down) ? 0 : factors.stages);
    consumer.Store(out, Cooperative::FirstRow(down), across * kCols, across * kCols + kHalfCols);
  }

  FactorMaps factors;
  CUtensorMap out;
  const int32_t* starts;
  int experts;
  // How far apart the experts' weights are, along the result's columns and along the sum.
  int expert_cols, expert_depth;
  TileGrid tiles;
};

// The weight gradient, which sums over each expert's own rows.
template <typename F, bool kIsFp32>
struct WeightGradient {
  using Factors = F;
  using Schedule = Cooperative;

  __device__ void Load(Producer<>& producer, int down, int across) const {
    const int expert = down / tiles_an_expert;
    const int row = Cooperative::FirstRow(down % tiles_an_expert);
    const int half = BlockInCluster();
    for (int k = starts[expert], end = starts[expert + 1]; k < end; k += F::kDepth) {
      const auto stage = producer.Acquire();
      stage.LoadLeft<F>(factors.left, row, k);
      stage.LoadRightHalf<F>(half, factors.right, across * kCols + half * kHalfCols, k);
    }
    if (!kIsFp32 && sink.accumulate)
      producer.LoadAddend(addend, expert * outputs + row, across * kCols);
  }

  __device__ void Compute(Consumer<F>& consumer, int down, int across) const {
    const int expert = down / tiles_an_expert;
    Multiply(consumer, factors, (starts[expert + 1] - starts[expert]) / F::kDepth);
    if (!kIsFp32 && sink.accumulate) consumer.AddAddend();

    const int inside = Cooperative::FirstRow(down % tiles_an_expert);
    if (inside + consumer.first_row() >= outputs) return;
    const int row = expert * outputs + inside;
    if constexpr (kIsFp32) {
      StoreFloats(consumer, row, across * kCols);
    } else {
      consumer.Store(out, row, across * kCols, across * kCols + kHalfCols);
    }
  }

  __device__ void StoreFloats(const Consumer<F>& consumer, int row, int col) const {
    float* first =
        At<float>(sink.tensor, row + consumer.first_row() + Lane() / 4, col + Lane() % 4 * 2);
#pragma unroll
    for (int pair = 0; pair < Sums<kCols>::kCount / 2; ++pair) {
      if (col + pair / 2 * 8 >= sink.tensor.cols) break;
      const Floats vector = consumer.Vector(pair / 4);
      const float2 sums = {vector[pair % 4 * 2], vector[pair % 4 * 2 + 1]};
      auto* place =
          reinterpret_cast<float2*>(first + pair % 2 * 8 * sink.tensor.cols) + pair / 2 * 4;
      // No other thread adds here. This only spares the wait for a load.
      if (sink.accumulate) {
        atomicAdd(place, sums);
      } else {
        *place = sums;
      }
    }
  }

  FactorMaps factors;
  CUtensorMap addend, out;
  GradientSink sink;
  const int32_t* starts;
  int outputs, tiles_an_expert;
  TileGrid tiles;
};

int TilesAcross(const Tensor& out) { return DivideUp(out.cols, kCols); }

template <ops::GemmRole kRole>
void StartRouted(const Launch& launch, const ops::GroupedGemm& op) {
  const ops::Gemm& all = op.all;
  constexpr bool kIsForward = kRole == ops::GemmRole::kForward;
  WithFactors<kRole>(all, [&]<typename F>(F) {
    Start(launch, RoutedGemm<F>{FactorMaps(all, Cooperative::kLoadedRows),
                                MapOf(all.out, kWarpRows),
                                op.starts.as<int32_t>(),
                                op.experts(),
                                kIsForward ? static_cast<int>(all.out.cols) : 0,
                                kIsForward ? 0 : static_cast<int>(all.left.depth()),
                                {Cooperative::TilesDown(all.out.rows), TilesAcross(all.out)}});
  });
}

template <typename F, bool kIsFp32>
void StartWeightGradient(const Launch& launch, const ops::GroupedGemm& op, int outputs) {
  const ops::Gemm& all = op.all;
  const Tensor halves = kIsFp32 ? Tensor{} : all.out;
  Start(launch, WeightGradient<F, kIsFp32>{
                    FactorMaps(all, Cooperative::kLoadedRows),
                    MapOf(halves, kRows),
                    MapOf(halves, kWarpRows),
                    {all.out, static_cast<bool>(all.addend)},
                    op.starts.as<int32_t>(),
                    outputs,
                    Cooperative::TilesDown(outputs),
                    {op.experts() * Cooperative::TilesDown(outputs), TilesAcross(all.out)}});
}

}  // namespace

bool TryRun(const Launch& launch, const ops::GroupedGemm& op) {
  using enum ops::GemmRole;
  if (!launch.is_hopper) return false;
  const ops::Gemm& all = op.all;
  if (all.role != kWeightGradient) {
    all.role == kForward ? StartRouted<kForward>(launch, op)
                         : StartRouted<kInputGradient>(launch, op);
    return true;
  }
  // A warp's rows must be one expert's.
  const int outputs = all.out.rows / op.experts();
  if (outputs % kWarpRows != 0) return false;
  if (all.out.dtype != DType::kF32 && all.left.matrix.dtype == DType::kF16) return false;
  WithFactors<kWeightGradient>(all, [&]<typename F>(F) {
    if (all.out.dtype == DType::kF32) return StartWeightGradient<F, true>(launch, op, outputs);
    if constexpr (F::kHalf == DType::kBF16) StartWeightGradient<F, false>(launch, op, outputs);
  });
  return true;
}

}  // namespace octet::cuda::hopper
