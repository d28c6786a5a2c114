#pragma once

#include "kernels/cuda/hopper/schedule.cuh"

// The ring of stages in shared memory, and the thread that fills it.

namespace octet::cuda::hopper {

// A place in the ring. The producer and the consumers go through the same sequence.
template <typename S>
struct Stage {
  __device__ uint32_t left() const { return shared + count % S::kStages * S::kStageBytes; }
  __device__ uint32_t right() const { return left() + S::kLeftBytes; }
  __device__ Barrier full() const {
    return {shared + S::kBarriersOffset + count % S::kStages * 16};
  }
  __device__ Barrier empty() const { return {full().address + 8}; }
  __device__ int parity() const { return count / S::kStages % 2; }

  // Loads the terms from `k` on, for a tile that starts at this row and these columns.
  template <typename F>
  __device__ void Load(const CUtensorMap& left_map, const CUtensorMap& right_map, int row, int col,
                       int second_col, int k) const {
    const int block = BlockInCluster();
    if constexpr (S::kPingPong) {
      static_assert(!F::kLeftTransposed);
      LoadTileForBoth(left() + block * kSquareBytes, left_map, row + block * kGroupRows, k, full());
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int own = S::CornerOf(half, row, col, second_col).col;
        LoadTile(right() + half * kSquareBytes, right_map, F::kRightTransposed ? k : own,
                 F::kRightTransposed ? own : k, full());
      }
    } else {
      LoadLeft<F>(left_map, row, k);
      LoadRightHalf<F>(block, right_map, block == 0 ? col : second_col, k);
    }
  }

  // The parts of that, without ping-pong.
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

template <typename S = Cooperative>
class Producer {
 public:
  __device__ explicit Producer(uint32_t shared) : next_{shared, 0} {}

  __device__ Stage<S> Acquire(int bytes = S::kStageBytes) {
    const Stage<S> stage = {next_.shared, next_.count++};
    stage.empty().Wait(stage.parity() ^ 1);
    stage.full().Expect(bytes);
    return stage;
  }

  // Each stage has two of its strips.
  __device__ void LoadAddend(const CUtensorMap& map, int row, int col) {
    for (int first = col; first < col + kCols; first += 2 * kRowHalves) {
      const Stage<S> stage = Acquire(2 * S::kLeftBytes);
      LoadTile(stage.left(), map, row, first, stage.full());
      LoadTile(stage.right(), map, row, first + kRowHalves, stage.full());
    }
  }

 private:
  Stage<S> next_;
};

}  // namespace octet::cuda::hopper
