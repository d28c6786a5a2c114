#pragma once

#include "kernels/cuda/hopper/code_tile.cuh"
#include "kernels/cuda/hopper/producer.cuh"

// The main loop of Hopper's GEMMs, and the loads and stores of their epilogues.

namespace octet::cuda::hopper {

// One warp's part in a tile.
template <typename F, typename S = Cooperative>
class Consumer {
 public:
  using Half = typename F::Half;

  __device__ Consumer(uint32_t shared, int warp) : next_{shared, 0}, warp_(warp) {
    if (S::kPingPong && warpgroup() == 1) WarpgroupPair{0}.Arrive();
  }

  __device__ int warpgroup() const { return warp_ / 4; }
  // Within the tile.
  __device__ int first_row() const { return warp_ % S::kTileWarps * kWarpRows; }
  __device__ int warp() const { return warp_; }
  __device__ uint32_t out_buffer(int warp) const {
    return next_.shared + S::kOutOffset + warp * S::kOutBuffers * kWarpStripBytes;
  }

  // In ping-pong, each tile's stages are either passed over or taken in this warpgroup's turn.
  __device__ void Skip(int stages) { next_.count += stages; }
  __device__ void AwaitTurn(int stages) {
    WarpgroupPair{warpgroup()}.Sync();
    end_of_turn_ = next_.count + stages;
  }

  // Starts to load the warp's rows of two strips, once it has read the last two.
  __device__ void LoadInputs(const CUtensorMap& map, int row_bytes, int row, int col,
                             int second_col) const {
    FenceForTma();
    __syncwarp();
    if (Lane() != 0) return;
    in_barrier().Expect(2 * kWarpRows * row_bytes);
    LoadTile(in_buffer(), map, row + first_row(), col, in_barrier());
    LoadTile(in_buffer() + kWarpStripBytes, map, row + first_row(), second_col, in_barrier());
  }
  // Returns their address.
  __device__ uint32_t AwaitInputs() {
    in_barrier().Wait(inputs_++ % 2);
    return in_buffer();
  }

  // Starts the sums anew.
  __device__ void Multiply(int stages) {
#pragma unroll
    for (int i = 0; i < sums_.kCount; ++i) sums_.values[i] = 0;
#pragma unroll 1
    for (int i = 0; i < stages; ++i) {
      const Stage<S> stage = Take();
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
    const Stage<S> stage = Take();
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
    for (int i = 0; i < sums_.kCount; ++i) sums_.values[i] *= factor;
  }

  __device__ Floats Vector(int index) const { return sums_.Vector(index); }

  __device__ void AddAddend() {
#pragma unroll
    for (int first = 0; first < kVectors; first += 2 * kStripVectors) {
      const uint32_t own = Take().left() + first_row() * kRowBytes;
#pragma unroll
      for (int i = 0; i < 2 * kStripVectors; ++i) {
        Add(first + i,
            LoadVector<Half>(own + i / kStripVectors * S::kLeftBytes, i % kStripVectors).Unpack());
      }
      FenceForTma();
      __syncwarp();
      Release(1);
    }
  }

  // Stores vector(0), vector(1) and so on as a strip.
  template <typename Vectors>
  __device__ void StoreStrip(const CUtensorMap& out, int row, int col, Vectors vector) {
    const uint32_t buffer = Filled([&](uint32_t free) {
#pragma unroll
      for (int i = 0; i < kStripVectors; ++i) StoreVector(free, i, Packed<Half>::From(vector(i)));
    });
    if (Lane() == 0) StoreTile(buffer, out, row + first_row(), col);
  }

  // Stores a strip of FP8 codes in both of a ping-pong tile's halves of the rows. codes(0, i) gives
  // those of a vector in the upper one, and codes(1, i) in the lower.
  template <typename Codes>
  __device__ void StoreCodeStrips(const CUtensorMap& out, int row, int col, Codes codes) {
    const uint32_t buffer = Filled([&](uint32_t free) {
#pragma unroll
      for (int i = 0; i < 2 * kStripVectors; ++i) {
        const int part = i / kStripVectors;
        StoreCodes<kRowHalves>(
            free + SwizzledOffset<kRowHalves>(part * kWarpRows + Lane() / 4, i % kStripVectors),
            codes(part, i % kStripVectors));
      }
    });
    if (Lane() != 0) return;
    StartStore(buffer, out, row + first_row(), col);
    StoreTile(buffer + kWarpStripBytes / 2, out, row + kGroupRows + first_row(), col);
  }

  // The two halves of the tile start at these columns.
  __device__ void Store(const CUtensorMap& out, int row, int col, int second_col) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const Corner corner = S::CornerOf(strip, row, col, second_col);
      StoreStrip(out, corner.row, corner.col,
                 [&](int i) { return Vector(strip * kStripVectors + i); });
    }
  }

 private:
  // The warp's next buffer for the result, once fill(buffer) has written it.
  template <typename Fill>
  __device__ uint32_t Filled(Fill fill) {
    const uint32_t buffer = out_buffer(warp_) + stores_++ % S::kOutBuffers * kWarpStripBytes;
    AwaitStores<S::kOutBuffers - 1>();
    __syncwarp();
    fill(buffer);
    FenceForTma();
    __syncwarp();
    return buffer;
  }

  __device__ uint32_t in_buffer() const {
    return next_.shared + S::kInOffset + warp_ * S::kInBytes;
  }
  __device__ Barrier in_barrier() const {
    return {next_.shared + S::kInBarriersOffset + warp_ * 8};
  }

  __device__ Stage<S> Take() {
    const Stage<S> stage = {next_.shared, next_.count++};
    stage.full().Wait(stage.parity());
    if (S::kPingPong && next_.count == end_of_turn_) WarpgroupPair{1 - warpgroup()}.Arrive();
    return stage;
  }

  __device__ void Release(int stages_ago) const {
    if (Lane() < kCluster)
      Stage<S>{next_.shared, next_.count - stages_ago}.empty().ArriveIn(Lane());
  }

  // In ping-pong, the warpgroup has both squares of the left factor.
  template <typename Of, int kPart = 0>
  __device__ void Step(const Stage<S>& stage, int step) {
    const int square = S::kPingPong ? kPart : warpgroup();
    sums_.Multiply<Of::kLeft, Of::kLeftTransposed, Of::kRightTransposed, /*kAdds=*/true,
                   S::kBlockCols, kPart>(
        Descriptor(stage.left() + square * kSquareBytes, Of::kLeftTransposed, step),
        Descriptor(stage.right(), Of::kRightTransposed, step));
    if constexpr (S::kPingPong && kPart == 0) Step<Of, 1>(stage, step);
  }

  __device__ void Add(int index, const Floats& values) {
#pragma unroll
    for (int j = 0; j < kVector; ++j) sums_.values[index * kVector + j] += values[j];
  }

  Stage<S> next_;
  int warp_;
  uint32_t stores_ = 0;
  uint32_t inputs_ = 0;
  uint32_t end_of_turn_ = 0;
  Sums<kCols> sums_;
};

}  // namespace octet::cuda::hopper
