#pragma once

#include <type_traits>

#include "kernels/cuda/hopper/instructions.cuh"

// The main loop of Hopper's GEMMs. A block stays on its multiprocessor and takes tiles of 128 x 256
// in turn. One thread, the producer, keeps a ring of stages filled, and two warpgroups, the
// consumers, multiply them. The two blocks of a cluster take tiles one above the other, so that
// each can load half of the right factor for both.

namespace octet::cuda::hopper {

inline constexpr int kRows = 128;
inline constexpr int kCols = 256;
inline constexpr int kCluster = 2;
inline constexpr int kHalfCols = kCols / kCluster;
inline constexpr int kConsumerWarps = 8;
inline constexpr int kWarpRows = kRows / kConsumerWarps;

// The 16-bit values in a row of shared memory, and the bytes that one wgmma sums over.
inline constexpr int kRowHalves = kRowBytes / 2;
inline constexpr int kStepBytes = 32;
inline constexpr int kStepHalves = kStepBytes / 2;
// Transposed factors, and what an epilogue reads and writes, are in strips of kRowHalves columns.
inline constexpr int kStrips = kCols / kRowHalves;
inline constexpr int kSquareBytes = kRowHalves * kRowBytes;
// A vector of the sums is a thread's share of 16 columns, as ldmatrix and stmatrix move them.
inline constexpr int kVectors = Sums::kCount / kVector;
inline constexpr int kStripVectors = kVectors / kStrips;

inline constexpr int kStages = 4;
inline constexpr int kLeftBytes = kRows * kRowBytes;
inline constexpr int kStageBytes = kLeftBytes + kCols * kRowBytes;
// Each warp has two buffers for its rows of a strip of the result.
inline constexpr int kOutBytes = kWarpRows * kRowBytes;
inline constexpr int kOutOffset = kStages * kStageBytes;
inline constexpr int kBarriersOffset = kOutOffset + 2 * kConsumerWarps * kOutBytes;

// The formats and layouts of a GEMM's factors. The right one is E4M3 if the left one is FP8.
template <DType kLeftType, bool kIsLeftTransposed = false, bool kIsRightTransposed = false>
struct Factors {
  static constexpr DType kLeft = kLeftType;
  static constexpr bool kLeftTransposed = kIsLeftTransposed;
  static constexpr bool kRightTransposed = kIsRightTransposed;
  // The terms of the sum in one stage.
  static constexpr int kDepth = IsFp8(kLeft) ? kRowBytes : kRowHalves;
  // The activations' format.
  static constexpr DType kHalf = kLeft == DType::kF16 ? DType::kF16 : DType::kBF16;
  using Half = std::conditional_t<kLeft == DType::kF16, Fp16, Bf16>;
};

__device__ inline int BlockInCluster() { return blockIdx.x % kCluster; }

// A place in the ring. The producer and the consumers go through the same sequence.
struct Stage {
  __device__ uint32_t left() const { return shared + count % kStages * kStageBytes; }
  __device__ uint32_t right() const { return left() + kLeftBytes; }
  __device__ Barrier full() const { return {shared + kBarriersOffset + count % kStages * 16}; }
  __device__ Barrier empty() const { return {full().address + 8}; }
  __device__ int parity() const { return count / kStages % 2; }

  // These two load the terms from `k` on, for a tile that starts at this row or column.
  template <typename F>
  __device__ void LoadLeft(const CUtensorMap& map, int row, int k) const {
    if constexpr (F::kLeftTransposed) {
      LoadTile(left(), map, k, row, full());
      LoadTile(left() + kSquareBytes, map, k, row + kRowHalves, full());
    } else {
      LoadTile(left(), map, row, k, full());
    }
  }
  template <typename F>
  __device__ void LoadRightHalf(int half, const CUtensorMap& map, int col, int k,
                                bool for_both = true) const {
    const uint32_t to = right() + half * kHalfCols * kRowBytes;
    const auto load = [&](uint32_t place, int first_row, int first_col) {
      if (for_both) return LoadTileForBoth(place, map, first_row, first_col, full());
      LoadTile(place, map, first_row, first_col, full());
    };
    if constexpr (F::kRightTransposed) {
      load(to, k, col);
      load(to + kSquareBytes, k, col + kRowHalves);
    } else {
      load(to, col, k);
    }
  }

  uint32_t shared;
  uint32_t count;
};

class Producer {
 public:
  __device__ explicit Producer(uint32_t shared) : next_{shared, 0} {}

  __device__ Stage Acquire(int bytes = kStageBytes) {
    const Stage stage = {next_.shared, next_.count++};
    stage.empty().Wait(stage.parity() ^ 1);
    stage.full().Expect(bytes);
    return stage;
  }

  // Two strips of a 16-bit matrix, for Consumer::StripVector.
  __device__ void LoadStrips(const CUtensorMap& map, int row, int first_col, int second_col) {
    const Stage stage = Acquire(2 * kLeftBytes);
    LoadTile(stage.left(), map, row, first_col, stage.full());
    LoadTile(stage.left() + kLeftBytes, map, row, second_col, stage.full());
  }

  __device__ void LoadAddend(const CUtensorMap& map, int row, int col) {
    for (int first = col; first < col + kCols; first += 2 * kRowHalves)
      LoadStrips(map, row, first, first + kRowHalves);
  }

 private:
  Stage next_;
};

// One warp's part in a tile.
template <typename F>
class Consumer {
 public:
  using Half = typename F::Half;

  __device__ Consumer(uint32_t shared, int warp) : next_{shared, 0}, warp_(warp) {}

  __device__ int warp() const { return warp_; }
  __device__ uint32_t out_buffer(int warp) const {
    return next_.shared + kOutOffset + 2 * warp * kOutBytes;
  }

  __device__ Stage Take() {
    const Stage stage = {next_.shared, next_.count++};
    stage.full().Wait(stage.parity());
    return stage;
  }

  // Of a stage whose strips this warp has read.
  __device__ void ReleaseStrips() const {
    FenceForTma();
    __syncwarp();
    Release(1);
  }

  // Starts the sums anew.
  __device__ void Multiply(int stages) {
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) sums_.values[i] = 0;
#pragma unroll 1
    for (int i = 0; i < stages; ++i) {
      const Stage stage = Take();
      sums_.Begin();
#pragma unroll
      for (int step = 0; step < kRowBytes / kStepBytes; ++step) Step<F>(stage, step);
      sums_.Commit();
      sums_.Await<1>();
      if (i > 0) Release(2);
    }
    sums_.Await<0>();
    if (stages > 0) Release(1);
  }

  // The same, but FP8 tensor cores add up no more than `longest` stages.
  __device__ void MultiplyInPieces(int stages, int longest) {
    // The shuffle tells the compiler that the warp agrees on this.
    stages = __shfl_sync(kAllLanes, stages, 0);
    if constexpr (!IsFp8(F::kLeft)) {
      Multiply(stages);
    } else {
      // There are registers for the earlier pieces only in BF16.
      Packed<Bf16> earlier[kVectors];
      for (int done = 0;;) {
        const int count = min(stages - done, longest);
        Multiply(count);
        if (done > 0) {
#pragma unroll
          for (int i = 0; i < kVectors; ++i) Add(i, earlier[i].Unpack());
        }
        if ((done += count) == stages) break;
#pragma unroll
        for (int i = 0; i < kVectors; ++i) earlier[i] = Packed<Bf16>::From(Vector(i));
      }
    }
  }

  // Adds the product of one stage that has 16-bit factors, the right one transposed.
  __device__ void MultiplyHalves(int depth) {
    const Stage stage = Take();
#pragma unroll 1
    for (int step = 0; step * kStepHalves < depth; ++step) {
      sums_.Begin();
      Step<Factors<F::kHalf, false, true>>(stage, step);
      sums_.Commit();
      sums_.Await<0>();
    }
    Release(1);
  }

  __device__ void Scale(float factor) {
    if (factor == 1) return;
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) sums_.values[i] *= factor;
  }

  __device__ Floats Vector(int index) const {
    Floats values;
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] = sums_.values[index * kVector + j];
    return values;
  }

  // A vector of one of the two strips in a stage.
  __device__ Floats StripVector(const Stage& stage, int strip, int vector) const {
    const uint4 pairs =
        LoadMatrices(stage.left() + strip * kLeftBytes + warp_ * kOutBytes + OffsetOf(vector));
    return Packed<Half>{pairs.x, pairs.y, pairs.z, pairs.w}.Unpack();
  }

  __device__ void AddAddend() {
#pragma unroll
    for (int first = 0; first < kVectors; first += 2 * kStripVectors) {
      const Stage stage = Take();
#pragma unroll
      for (int i = 0; i < 2 * kStripVectors; ++i)
        Add(first + i, StripVector(stage, i / kStripVectors, i % kStripVectors));
      ReleaseStrips();
    }
  }

  // Stores the warp's rows of a tile 128 bytes wide, which fill(buffer) writes.
  template <typename Fill>
  __device__ void StoreBytes(const CUtensorMap& out, int row, int col, Fill fill) {
    const uint32_t buffer = out_buffer(warp_) + stores_++ % 2 * kOutBytes;
    AwaitStores<1>();
    __syncwarp();
    fill(buffer);
    FenceForTma();
    __syncwarp();
    if (Lane() == 0) StoreTile(buffer, out, row + warp_ * kWarpRows, col);
  }

  // Stores vector(0), vector(1) and so on as a strip.
  template <typename Vectors>
  __device__ void StoreStrip(const CUtensorMap& out, int row, int col, Vectors vector) {
    StoreBytes(out, row, col, [&](uint32_t buffer) {
#pragma unroll
      for (int i = 0; i < kStripVectors; ++i) {
        const auto [pairs] = Packed<Half>::From(vector(i));
        StoreMatrices(buffer + OffsetOf(i), {pairs[0], pairs[1], pairs[2], pairs[3]});
      }
    });
  }

  // The two halves of the tile start at these columns.
  __device__ void Store(const CUtensorMap& out, int row, int col, int second_col) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      StoreStrip(out, row, (strip < 2 ? col : second_col) + strip % 2 * kRowHalves,
                 [&](int i) { return Vector(strip * kStripVectors + i); });
    }
  }

 private:
  __device__ void Release(int stages_ago) const {
    if (Lane() < kCluster) Stage{next_.shared, next_.count - stages_ago}.empty().ArriveIn(Lane());
  }

  template <typename Of>
  __device__ void Step(const Stage& stage, int step) {
    const auto descriptor = [step](uint32_t address, bool transposed) {
      return transposed ? Descriptor(address, kSquareBytes) + step * kStepHalves * kRowBytes / 16
                        : Descriptor(address) + step * kStepBytes / 16;
    };
    sums_.Multiply<Of::kLeft, Of::kLeftTransposed, Of::kRightTransposed>(
        descriptor(stage.left() + warp_ / 4 * kSquareBytes, Of::kLeftTransposed),
        descriptor(stage.right(), Of::kRightTransposed));
  }

  __device__ void Add(int index, const Floats& values) {
#pragma unroll
    for (int j = 0; j < kVector; ++j) sums_.values[index * kVector + j] += values[j];
  }

  // Of this lane's row of a vector, among the warp's rows of a strip.
  __device__ static uint32_t OffsetOf(int vector) {
    return SwizzledOffset(Lane() % kWarpRows, 2 * vector + Lane() / kWarpRows);
  }

  Stage next_;
  int warp_;
  uint32_t stores_ = 0;
  Sums sums_;
};

}  // namespace octet::cuda::hopper
