#include <dlfcn.h>

#include <algorithm>
#include <type_traits>

#include "kernels/cuda/fp8_sums.h"
#include "kernels/cuda/hopper/instructions.cuh"
#include "kernels/cuda/low_rank_gemm.h"

// The low-rank term is a few more steps along the summed axis, in 16 bits, so it costs no pass over
// the result. A block stays on its multiprocessor and takes tiles of 128 x 256 in turn. One thread
// keeps a ring of stages filled, and two warpgroups multiply them. The two blocks of a cluster take
// tiles one above the other, and each loads half of the right factor for both.

namespace octet::cuda {
namespace {

using namespace hopper;

constexpr int kRows = 128;
constexpr int kCols = 256;
constexpr int kCluster = 2;
constexpr int kConsumerWarps = 8;
constexpr int kWarpRows = kRows / kConsumerWarps;
constexpr int kBlockThreads = kWarpgroup + kConsumerWarps * kWarp;
// So many clusters' tiles, one above the other, run side by side, which keeps their factors in L2.
constexpr int kBandTiles = 8;

// The 16-bit values in a row of shared memory, and the bytes that one wgmma sums over.
constexpr int kRowHalves = kRowBytes / 2;
constexpr int kStepBytes = 32;
constexpr int kStepHalves = kStepBytes / 2;
constexpr int kSteps = kRowBytes / kStepBytes;
// A transposed right factor, the addend and the result are in strips of kRowHalves columns.
constexpr int kStrips = kCols / kRowHalves;
constexpr int kStripBytes = kRowHalves * kRowBytes;

constexpr int kStages = 4;
constexpr int kLeftBytes = kRows * kRowBytes;
constexpr int kStageBytes = kLeftBytes + kCols * kRowBytes;
constexpr int kAddendStripsAStage = 2;
// Each warp has two buffers for its rows of a strip of the result.
constexpr int kOutBytes = kWarpRows * kRowBytes;
constexpr int kAlignment = 1024;
constexpr int kBarriersOffset = kStages * kStageBytes + 2 * kConsumerWarps * kOutBytes;
constexpr int kSharedBytes = kAlignment + kBarriersOffset + 2 * kStages * sizeof(uint64_t);

struct Part {
  CUtensorMap hidden, b;
  int rank, first, end;

  __device__ bool Overlaps(int col) const { return first < col + kCols && col < end; }
};

struct Arguments {
  CUtensorMap left, right, addend, out;
  Part parts[3];
  // In clusters' tiles.
  int tiles_down, tiles_across;
  // In stages: the whole sum, and how much of it FP8 tensor cores may add up.
  int depth, longest_sum;
  const Fp8Scale *left_scale, *right_scale;
  float alpha, low_rank_scale;
  bool has_addend;
};

// Calls visit(first row, first column) for each of this block's tiles.
template <typename Visit>
__device__ void ForEachTile(const Arguments& args, Visit visit) {
  const int band_size = kBandTiles * args.tiles_across;
  for (int tile = blockIdx.x / kCluster; tile < args.tiles_down * args.tiles_across;
       tile += gridDim.x / kCluster) {
    const int top = tile / band_size * kBandTiles;
    const int height = min(kBandTiles, args.tiles_down - top);
    const int inside = tile % band_size;
    visit(((top + inside % height) * kCluster + blockIdx.x % kCluster) * kRows,
          inside / height * kCols);
  }
}

// A place in the ring. The producer and the consumers go through the same sequence.
struct Stage {
  __device__ uint32_t left() const { return shared + count % kStages * kStageBytes; }
  __device__ uint32_t right() const { return left() + kLeftBytes; }
  __device__ Barrier full() const { return {shared + kBarriersOffset + count % kStages * 16}; }
  __device__ Barrier empty() const { return {full().address + 8}; }
  __device__ int parity() const { return count / kStages % 2; }

  uint32_t shared;
  uint32_t count;
};

class Producer {
 public:
  __device__ explicit Producer(uint32_t shared) : next_{shared, 0} {}

  template <DType kLeft, bool kRightTransposed>
  __device__ void LoadTileOperands(const Arguments& args, int row, int col) {
    constexpr int kDepth = IsFp8(kLeft) ? kRowBytes : kRowHalves;
    for (int k = 0; k < args.depth * kDepth; k += kDepth)
      LoadFactors<kRightTransposed>(args.left, args.right, row, col, k);
    for (const Part& part : args.parts) {
      for (int k = 0; k < part.rank && part.Overlaps(col); k += kRowHalves)
        LoadFactors<true>(part.hidden, part.b, row, col - part.first, k);
    }
    for (int first = 0; first < kStrips && args.has_addend; first += kAddendStripsAStage) {
      const Stage stage = Acquire(kAddendStripsAStage * kLeftBytes);
      for (int i = 0; i < kAddendStripsAStage; ++i) {
        LoadTile(stage.left() + i * kLeftBytes, args.addend, row, col + (first + i) * kRowHalves,
                 stage.full());
      }
    }
  }

 private:
  __device__ Stage Acquire(int bytes) {
    const Stage stage = {next_.shared, next_.count++};
    stage.empty().Wait(stage.parity() ^ 1);
    stage.full().Expect(bytes);
    return stage;
  }

  template <bool kTransposed>
  __device__ void LoadFactors(const CUtensorMap& left, const CUtensorMap& right, int row, int col,
                              int k) {
    const Stage stage = Acquire(kStageBytes);
    LoadTile(stage.left(), left, row, k, stage.full());
    const int first = blockIdx.x % kCluster * (kCols / kCluster);
    const uint32_t to = stage.right() + first * kRowBytes;
    if constexpr (kTransposed) {
      LoadTileForBoth(to, right, k, col + first, stage.full());
      LoadTileForBoth(to + kStripBytes, right, k, col + first + kRowHalves, stage.full());
    } else {
      LoadTileForBoth(to, right, col + first, k, stage.full());
    }
  }

  Stage next_;
};

template <DType kLeft, bool kRightTransposed>
class Consumer {
 public:
  __device__ Consumer(uint32_t shared, int warp) : next_{shared, 0}, warp_(warp) {}

  // The sums are kept in units of the low-rank term's scale.
  __device__ void ComputeTile(const Arguments& args, int row, int col) {
    MultiplyFactors(args);
    for (const Part& part : args.parts) {
      for (int k = 0; k < part.rank && part.Overlaps(col); k += kRowHalves)
        MultiplyLowRank(min(part.rank - k, kRowHalves));
    }
    Scale(args.low_rank_scale);
    if (args.has_addend) AddAddend();
    Store(args.out, row, col);
  }

 private:
  static constexpr DType kHalf = kLeft == DType::kF16 ? DType::kF16 : DType::kBF16;
  using Half = std::conditional_t<kLeft == DType::kF16, Fp16, Bf16>;
  // A vector of the sums is a thread's share of 16 columns, as ldmatrix and stmatrix move them.
  static constexpr int kVectors = Sums::kCount / kVector;
  static constexpr int kStripVectors = kVectors / kStrips;

  __device__ static int Lane() { return threadIdx.x % kWarp; }

  __device__ Stage Take() {
    const Stage stage = {next_.shared, next_.count++};
    stage.full().Wait(stage.parity());
    return stage;
  }

  __device__ void Release(int stages_ago) const {
    if (Lane() < kCluster) Stage{next_.shared, next_.count - stages_ago}.empty().ArriveIn(Lane());
  }

  template <DType kType, bool kTransposed>
  __device__ void Step(const Stage& stage, int step, bool adds) {
    const uint32_t left = stage.left() + warp_ / 4 * (kLeftBytes / 2);
    sums_.Multiply<kType, kTransposed>(
        Descriptor(left) + step * kStepBytes / 16,
        kTransposed ? Descriptor(stage.right(), kStripBytes) + step * kStepHalves * kRowBytes / 16
                    : Descriptor(stage.right()) + step * kStepBytes / 16,
        adds);
  }

  // Starts the sums anew.
  __device__ void MultiplyStages(int count) {
    __builtin_assume(count > 0);
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const Stage stage = Take();
      sums_.Begin();
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        Step<kLeft, kRightTransposed>(stage, step, i > 0 || step > 0);
      sums_.Commit();
      sums_.Await<1>();
      if (i > 0) Release(2);
    }
    sums_.Await<0>();
    Release(1);
  }

  __device__ void MultiplyFactors(const Arguments& args) {
    float factor = args.alpha / args.low_rank_scale;
    if constexpr (!IsFp8(kLeft)) {
      MultiplyStages(args.depth);
    } else {
      factor *= args.left_scale->inverse * args.right_scale->inverse;
      // There are registers for the earlier pieces of a long sum only in BF16.
      Packed<Bf16> earlier[kVectors];
      for (int done = 0;;) {
        const int count = min(args.depth - done, args.longest_sum);
        MultiplyStages(count);
        if (done > 0) {
#pragma unroll
          for (int i = 0; i < kVectors; ++i) Add(i, earlier[i].Unpack());
        }
        if ((done += count) == args.depth) break;
#pragma unroll
        for (int i = 0; i < kVectors; ++i) earlier[i] = Packed<Bf16>::From(VectorAt(i));
      }
    }
    Scale(factor);
  }

  __device__ void MultiplyLowRank(int rank) {
    const Stage stage = Take();
#pragma unroll 1
    for (int step = 0; step * kStepHalves < rank; ++step) {
      sums_.Begin();
      Step<kHalf, true>(stage, step, true);
      sums_.Commit();
      sums_.Await<0>();
    }
    Release(1);
  }

  __device__ void Scale(float factor) {
    if (factor == 1) return;
#pragma unroll
    for (float& value : sums_.values) value *= factor;
  }

  __device__ Floats VectorAt(int index) const {
    Floats values;
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] = sums_.values[index * kVector + j];
    return values;
  }

  __device__ void Add(int index, const Floats& values) {
#pragma unroll
    for (int j = 0; j < kVector; ++j) sums_.values[index * kVector + j] += values[j];
  }

  // Of this lane's row of a vector, among the warp's rows of a strip.
  __device__ static uint32_t OffsetOf(int vector) {
    return SwizzledOffset(Lane() % kWarpRows, 2 * (vector % kStripVectors) + Lane() / kWarpRows);
  }

  __device__ void AddAddend() {
    constexpr int kStageVectors = kAddendStripsAStage * kStripVectors;
#pragma unroll
    for (int first = 0; first < kVectors; first += kStageVectors) {
      const uint32_t rows = Take().left() + warp_ * kOutBytes;
#pragma unroll
      for (int i = 0; i < kStageVectors; ++i) {
        const uint4 pairs = LoadMatrices(rows + i / kStripVectors * kLeftBytes + OffsetOf(i));
        Add(first + i, Packed<Half>{pairs.x, pairs.y, pairs.z, pairs.w}.Unpack());
      }
      FenceForTma();
      __syncwarp();
      Release(1);
    }
  }

  __device__ void Store(const CUtensorMap& out, int row, int col) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const uint32_t buffer =
          next_.shared + kStages * kStageBytes + (2 * warp_ + strip % 2) * kOutBytes;
      AwaitStores<1>();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kStripVectors; ++i) {
        const auto [pairs] = Packed<Half>::From(VectorAt(strip * kStripVectors + i));
        StoreMatrices(buffer + OffsetOf(i), {pairs[0], pairs[1], pairs[2], pairs[3]});
      }
      FenceForTma();
      __syncwarp();
      if (Lane() == 0) StoreTile(buffer, out, row + warp_ * kWarpRows, col + strip * kRowHalves);
    }
  }

  Stage next_;
  int warp_;
  Sums sums_;
};

template <DType kLeft, bool kRightTransposed>
__global__ void __cluster_dims__(kCluster) __launch_bounds__(kBlockThreads, 1)
    LowRankGemmKernel(const __grid_constant__ Arguments args) {
  extern __shared__ char memory[];
  const uint32_t shared = RoundUp(__cvta_generic_to_shared(memory), kAlignment);
  if (threadIdx.x < kStages) {
    const Stage stage = {shared, threadIdx.x};
    stage.full().Init(1);
    stage.empty().Init(kCluster * kConsumerWarps);
  }
  SyncCluster();

  // The shuffle tells the compiler that the warp agrees on this.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  if (warp >= kConsumerWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == kConsumerWarps * kWarp) {
      Producer producer(shared);
      ForEachTile(args, [&](int row, int col) {
        producer.LoadTileOperands<kLeft, kRightTransposed>(args, row, col);
      });
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    Consumer<kLeft, kRightTransposed> consumer(shared, warp);
    ForEachTile(args, [&](int row, int col) { consumer.ComputeTile(args, row, col); });
    AwaitStores<0>();
  }
  // The other block may still signal this one's barriers.
  SyncCluster();
}

// For tiles of so many rows. A map that the driver refuses stays empty, and fails the launch.
CUtensorMap MapOf(const Tensor& matrix, cuuint32_t tile_rows,
                  const ops::ColumnRange& columns = {}) {
  static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuTensorMapEncodeTiled"));
  const cuuint32_t value_bytes = SizeOf(matrix.dtype);
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(columns.CountIn(matrix)),
                              static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t stride = matrix.cols * value_bytes;
  const cuuint32_t tile[] = {kRowBytes / value_bytes, tile_rows};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map = {};
  encode(&map, value_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 2,
         matrix.Values(columns.first, 0).data, sizes, &stride, tile, steps,
         CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

Arguments ArgumentsOf(const ops::Gemm& gemm) {
  const auto stages = [&](int64_t depth) -> int {
    return DivideUp(depth * SizeOf(gemm.left.matrix.dtype), kRowBytes);
  };
  Arguments args = {
      .left = MapOf(gemm.left.matrix, kRows),
      .right = MapOf(gemm.right.matrix, gemm.right.transposed ? kRowHalves : kCols / kCluster),
      .addend = MapOf(gemm.addend ? gemm.addend : gemm.out, kRows),
      .out = MapOf(gemm.out, kWarpRows),
      .tiles_down = static_cast<int>(DivideUp(gemm.out.rows, kCluster * kRows)),
      .tiles_across = static_cast<int>(DivideUp(gemm.out.cols, kCols)),
      .depth = stages(gemm.left.depth()),
      .longest_sum = stages(LongestFp8Sum(gemm)),
      .left_scale = gemm.left.scale,
      .right_scale = gemm.right.scale,
      .alpha = gemm.alpha,
      .low_rank_scale = gemm.low_rank.scale,
      .has_addend = static_cast<bool>(gemm.addend)};
  Part* next = args.parts;
  for (const auto& [b, hidden, out] : gemm.low_rank.parts) {
    if (!b) continue;
    *next++ = {MapOf(gemm.low_rank.hidden, kRows, hidden), MapOf(b, kRowHalves),
               static_cast<int>(b.rows), static_cast<int>(out.first),
               static_cast<int>(out.first + out.count)};
  }
  return args;
}

template <DType kLeft, bool kRightTransposed = false>
void Start(const Launch& launch, const ops::Gemm& gemm) {
  const auto kernel = LowRankGemmKernel<kLeft, kRightTransposed>;
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
  const Arguments args = ArgumentsOf(gemm);
  const int clusters =
      std::min(launch.multiprocessors / kCluster, args.tiles_down * args.tiles_across);
  kernel<<<clusters * kCluster, kBlockThreads, kSharedBytes, launch.stream>>>(args);
}

}  // namespace

void RunLowRankGemm(const Launch& launch, const ops::Gemm& gemm) {
  using enum DType;
  const bool transposed = gemm.right.transposed;
  switch (gemm.left.matrix.dtype) {
    case kE4M3:
      return Start<kE4M3>(launch, gemm);
    case kE5M2:
      return Start<kE5M2>(launch, gemm);
    case kF16:
      return transposed ? Start<kF16, true>(launch, gemm) : Start<kF16>(launch, gemm);
    default:
      return transposed ? Start<kBF16, true>(launch, gemm) : Start<kBF16>(launch, gemm);
  }
}

}  // namespace octet::cuda
