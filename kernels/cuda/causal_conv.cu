#include "kernels/cuda/glu.cuh"
#include "kernels/cuda/samples.cuh"
#include "kernels/ops/causal_conv.h"

// A thread walks down a run of rows with eight columns, and keeps the last few rows in registers.

namespace octet::cuda {
namespace {

using enum ops::Activation;

constexpr int kRunRows = kWarp;
constexpr int kRuns = kTileRows / kRunRows;
constexpr int kBlockThreads = kRuns * kWarp;
constexpr int kBlockCols = kWarp * kVector;
constexpr int kBefore = kMostTaps - 1;
// So many rows are loaded at once.
constexpr int kBatch = 4;

dim3 GridOver(const Tensor& x) {
  return dim3(DivideUp(x.cols, kBlockCols), DivideUp(x.rows, kTileRows));
}

// In both arrays, entry i is for the row that is i above the present one.
template <typename Half>
class Window {
 public:
  template <typename Op>
  __device__ explicit Window(const Op& op)
      : first(blockIdx.y * kTileRows + threadIdx.x / kWarp * kRunRows),
        col(blockIdx.x * kBlockCols + threadIdx.x % kWarp * kVector),
        taps(op.filters.size() / op.x.cols),
        live(col < op.x.cols),
        packing_(op.packing) {
    const float* own = op.filters.template as<float>() + col * taps;
#pragma unroll
    for (int i = 0; i < kMostTaps; ++i) {
      filters[i] =
          EachOf([&](int j) { return live && i < taps ? own[(j + 1) * taps - 1 - i] : 0; });
      rows[i] = i < kBefore ? Row(op.x, first - 1 - i).Unpack() : Floats{};
    }
    // The lanes look the samples up together, for the run and for the rows after it.
    const int lane = threadIdx.x % kWarp;
    places_[0] = first + lane - SampleStart(packing_, first + lane);
    places_[1] = first + kWarp + lane - SampleStart(packing_, first + kWarp + lane);
  }

  __device__ Packed<Half> Row(const Tensor& tensor, int row) const {
    return LoadIf(live && row >= 0 && row < packing_.tokens, At<Half>(tensor, row, col));
  }

  // Moves on to the run's row `step`, and returns its sum. All lanes of the warp must call it.
  __device__ Floats Advance(int step, const Packed<Half>& row) {
    place = __shfl_sync(kAllLanes, step < kWarp ? places_[0] : places_[1], step % kWarp);
    Floats sum = {};
#pragma unroll
    for (int i = kBefore; i >= 0; --i) {
      rows[i] = i == 0 ? row.Unpack() : i <= place ? rows[i - 1] : Floats{};
      sum = EachOf([&](int j) { return sum[j] + filters[i][j] * rows[i][j]; });
    }
    return sum;
  }

  const int first, col, taps;
  const bool live;
  Floats filters[kMostTaps];
  // Zeros stand for those before the sample.
  Floats rows[kMostTaps];
  // Of the present row in its sample.
  int place = 0;

 private:
  const ops::Packing& packing_;
  int places_[2];
};

template <typename Half>
__global__ void __launch_bounds__(kBlockThreads)
    ForwardKernel(const __grid_constant__ ops::CausalConv op) {
  AwaitPreviousKernel();
  Window<Half> window(op);
  for (int step = 0; step < kRunRows; step += kBatch) {
    Packed<Half> xs[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) xs[i] = window.Row(op.x, window.first + step + i);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int row = window.first + step + i;
      const Floats sum = window.Advance(step + i, xs[i]);
      const Floats out = EachOf([&](int j) { return sum[j] * Sigmoid<kSilu>(sum[j]); });
      if (window.live && row < op.x.rows) Store(At<Half>(op.out, row, window.col), out);
    }
  }
}

// Writes the block's share of the filters' gradient to its row of `partials`.
template <typename Half>
__device__ void StoreFilterSums(const Window<Half>& window, const Floats (&sums)[kMostTaps],
                                int64_t cols, float* partials) {
  __shared__ float runs[kRuns][kMostTaps * kBlockCols];
#pragma unroll
  for (int i = 0; i < kMostTaps; ++i) {
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      const int col = threadIdx.x % kWarp * kVector + j;
      if (i < window.taps) runs[threadIdx.x / kWarp][(col + 1) * window.taps - 1 - i] = sums[i][j];
    }
  }
  __syncthreads();
  const int first = blockIdx.x * kBlockCols;
  const int count = min(kBlockCols, static_cast<int>(cols) - first) * window.taps;
  for (int i = threadIdx.x; i < count; i += kBlockThreads) {
    float sum = 0;
    for (const auto& run : runs) sum += run[i];
    partials[(blockIdx.y * cols + first) * window.taps + i] = sum;
  }
}

// A row's gradient is whole only some rows later, so the walk goes past the run's end.
template <typename Half>
__global__ void __launch_bounds__(kBlockThreads)
    BackwardKernel(const __grid_constant__ ops::CausalConvBackward op, float* partials) {
  AwaitPreviousKernel();
  Window<Half> window(op);
  Floats d_filters[kMostTaps] = {};
  Floats d_rows[kMostTaps] = {};
  for (int step = 0; step < kRunRows + kBefore; step += kBatch) {
    Packed<Half> xs[kBatch], d_outs[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      xs[i] = window.Row(op.x, window.first + step + i);
      d_outs[i] = window.Row(op.d_out, window.first + step + i);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Floats sum = window.Advance(step + i, xs[i]);
      const Floats d_out = d_outs[i].Unpack();
      const Floats d_sum = EachOf(
          [&](int j) { return d_out[j] * ops::Slope<kSilu>(sum[j], Sigmoid<kSilu>(sum[j])); });
#pragma unroll
      for (int back = kBefore; back >= 0; --back) {
        d_rows[back] = back == 0 ? Floats{} : d_rows[back - 1];
#pragma unroll
        for (int j = 0; j < kVector; ++j) {
          if (back <= window.place) d_rows[back][j] += d_sum[j] * window.filters[back][j];
          if (step < kRunRows) d_filters[back][j] += d_sum[j] * window.rows[back][j];
        }
      }
      const int whole = step + i - kBefore;
      if (window.live && whole >= 0 && whole < kRunRows && window.first + whole < op.x.rows)
        Store(At<Half>(op.d_x, window.first + whole, window.col), d_rows[kBefore]);
    }
  }
  StoreFilterSums(window, d_filters, op.x.cols, partials);
}

void Forward(const Launch& launch, const ops::CausalConv& op) {
  WithHalf(op.x, [&]<typename Half>(Half) {
    Enqueue(launch, ForwardKernel<Half>, {GridOver(op.x), kBlockThreads}, op);
  });
}

void Backward(const Launch& launch, const ops::CausalConvBackward& op) {
  WithHalf(op.x, [&]<typename Half>(Half) {
    Enqueue(launch, BackwardKernel<Half>, {GridOver(op.x), kBlockThreads}, op,
            static_cast<float*>(launch.scratch));
  });
  const auto& [sink, accumulate] = op.d_filters;
  if (sink) StorePartialSums(launch, GridOver(op.x).y, {sink.Shaped(1, sink.size()), accumulate});
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace
}  // namespace octet::cuda
