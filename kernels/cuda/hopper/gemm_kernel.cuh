#pragma once

#include <algorithm>

#include "kernels/cuda/fp8_sums.h"
#include "kernels/cuda/hopper/consumer.cuh"

// The kernel around the producer and the consumers. A `Problem` is its argument, and has
//   Factors                          their formats
//   Schedule                         a Schedule
//   tiles                            a TileGrid
//   Load(producer, down, across)     which fills the stages of one tile
//   Compute(consumer, down, across)  which takes the same stages, and writes the tile
//   Stages(across)                   how many those are, in ping-pong.

namespace octet::cuda::hopper {

// Counts the tiles of clusters.
struct TileGrid {
  template <typename S, typename Visit>
  __device__ void ForEachOwn(Visit visit) const {
    // So many, one above the other, run side by side, which keeps their factors in L2.
    constexpr int kBand = 2048 / S::kClusterRows;
    const int band_size = kBand * across;
    for (int tile = blockIdx.x / kCluster; tile < down * across; tile += gridDim.x / kCluster) {
      const int top = tile / band_size * kBand;
      const int height = min(kBand, down - top);
      visit(top + tile % band_size % height, tile % band_size / height);
    }
  }

  int down, across;
};

// Where a GEMM's factors are, and what multiplies their product.
struct FactorMaps {
  FactorMaps(const ops::Gemm& gemm, int loaded_rows)
      : left(MapOf(gemm.left.matrix, gemm.left.transposed ? kRowHalves : loaded_rows)),
        right(MapOf(gemm.right.matrix, gemm.right.transposed ? kRowHalves : loaded_rows)),
        left_scale(gemm.left.scale),
        right_scale(gemm.right.scale),
        alpha(gemm.alpha),
        stages(Stages(gemm, gemm.left.depth())),
        longest_sum(Stages(gemm, LongestFp8Sum(gemm))) {}

  static int Stages(const ops::Gemm& gemm, int64_t depth) {
    return DivideUp(depth * SizeOf(gemm.left.matrix.dtype), kRowBytes);
  }
  __device__ float scale() const {
    return left_scale == nullptr ? alpha : alpha * left_scale->inverse * right_scale->inverse;
  }

  CUtensorMap left, right;
  const Fp8Scale *left_scale, *right_scale;
  float alpha;
  // Of the whole sum, and of as much as FP8 tensor cores may add up.
  int stages, longest_sum;
};

inline constexpr int kBlockThreads = kWarpgroup + kConsumerWarps * kWarp;

template <typename Problem>
__global__ void __cluster_dims__(kCluster) __launch_bounds__(kBlockThreads, 1)
    GemmKernel(const __grid_constant__ Problem problem) {
  AwaitPreviousKernel();
  extern __shared__ char memory[];
  const uint32_t shared = RoundUp(__cvta_generic_to_shared(memory), kSharedAlignment);
  using S = typename Problem::Schedule;
  if (threadIdx.x < S::kStages) {
    const Stage<S> stage = {shared, threadIdx.x};
    stage.full().Init(1);
    stage.empty().Init(kCluster * S::kTileWarps);
  }
  if (threadIdx.x < kConsumerWarps)
    Barrier{shared + S::kInBarriersOffset + threadIdx.x * 8}.Init(1);
  SyncCluster();

  // The shuffle tells the compiler that the warp agrees on this.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  if (warp >= kConsumerWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == kConsumerWarps * kWarp) {
      Producer<S> producer(shared);
      problem.tiles.template ForEachOwn<S>(
          [&](int down, int across) { problem.Load(producer, down, across); });
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    Consumer<typename Problem::Factors, S> consumer(shared, warp);
    int turn = 0;
    problem.tiles.template ForEachOwn<S>([&](int down, int across) {
      if constexpr (S::kPingPong) {
        if (turn++ % 2 != consumer.warpgroup()) return consumer.Skip(problem.Stages(across));
        consumer.AwaitTurn(problem.Stages(across));
      }
      problem.Compute(consumer, down, across);
    });
    AwaitStores<0>();
  }
  // The other block may still signal this one's barriers.
  SyncCluster();
}

template <typename Problem>
void Start(const Launch& launch, const Problem& problem) {
  constexpr int kBytes = kSharedAlignment + Problem::Schedule::kBytes;
  cudaFuncSetAttribute(GemmKernel<Problem>, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes);
  const int clusters =
      std::min(launch.multiprocessors / kCluster, problem.tiles.down * problem.tiles.across);
  Enqueue(launch, GemmKernel<Problem>, {clusters * kCluster, kBlockThreads, kBytes}, problem);
}

// Calls visit(Factors<...>{}) for a GEMM of this role.
template <ops::GemmRole kRole, typename Visit>
void WithFactors(const ops::Gemm& gemm, Visit visit) {
  using enum DType;
  constexpr bool kLeftTransposed = kRole == ops::GemmRole::kWeightGradient;
  constexpr bool kIsBackward = kRole != ops::GemmRole::kForward;
  const DType dtype = gemm.left.matrix.dtype;
  if (dtype == kBF16) return visit(Factors<kBF16, kLeftTransposed, kIsBackward>{});
  if (dtype == kF16) return visit(Factors<kF16, kLeftTransposed, kIsBackward>{});
  if (dtype == kE4M3) return visit(Factors<kE4M3>{});
  if constexpr (kIsBackward) visit(Factors<kE5M2>{});
}

}  // namespace octet::cuda::hopper
