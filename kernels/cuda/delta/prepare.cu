#include "kernels/cuda/delta/chunk.cuh"
#include "kernels/cuda/samples.cuh"

// All that a chunk needs and that does not depend on the state.

namespace octet::cuda::delta {
namespace {

// A thread takes a row. It is a barrier.
template <typename Half>
__device__ void FillGates(const ops::DeltaRuleInputs& in, Gates& gates) {
  __shared__ float log_decays[kRows];
  const int row = threadIdx.x;
  const int first = blockIdx.x * kRows;
  if (row < kRows) {
    const ops::DeltaGates own = GatesOf<Half>(in, first + row);
    log_decays[row] = own.log_decay;
    gates.beta[row] = own.strength;
    gates.start[row] = SampleStart(in.packing, first + row) - first;
  }
  __syncthreads();
  if (row < kRows) {
    float sum = 0;
    for (int earlier = max(gates.start[row], 0); earlier <= row; ++earlier)
      sum += log_decays[earlier];
    gates.log_decay[row] = sum;
    gates.entering[row] = gates.start[row] < 0 ? __expf(sum) : 0;
  }
  __syncthreads();
  if (row < kRows) gates.leaving[row] = gates.Decay(kRows - 1, row);
}

// By column and row. The four spare values spread a warp's accesses over the banks.
using Columns = float[kRows][kRows + 4];

// Replaces a matrix L, which is zero from the diagonal up, with (I + L)^-1 beta. A thread finds one
// column, by forward substitution in FP32.
__device__ void Invert(Columns& matrix, const float* beta) {
  const int own = threadIdx.x;
  float column[kRows];
  __syncthreads();
  if (own < kRows) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) column[row] = row == own ? beta[own] : 0;
#pragma unroll
    for (int known = 0; known < kRows; ++known) {
#pragma unroll
      for (int row = known + 1; row < kRows; ++row)
        column[row] -= matrix[known][row] * column[known];
    }
  }
  __syncthreads();
  if (own < kRows) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) matrix[own][row] = column[row];
  }
  __syncthreads();
}

template <typename Half>
__device__ Fragments<kHead> Normalized(const HeadColumns<Half>& columns, float length) {
  Sums<kHead> rows = columns.Read();
  return rows.ScaleRows(Normalizer(rows, length)).Rounded();
}

template <typename Half>
__global__ void __launch_bounds__(kRowThreads, 3)
    PrepareKernel(const __grid_constant__ ops::DeltaRuleInputs in,
                  const __grid_constant__ Tensor d_out, const Chunks chunks) {
  AwaitPreviousKernel();
  __shared__ alignas(16) Columns matrix;
  const ops::DeltaShape& shape = in.shape;
  const QkvColumns<Half> qkv = {shape, in.qkv, in.packing.tokens};
  const int head = blockIdx.y;
  const int key_head = head / shape.group();
  Chunk& chunk = chunks.own();

  chunk.for_scans.value.StoreOwnRows(qkv.Value(head).Read().Rounded());
  if (d_out.data != nullptr) {
    const HeadColumns<Half> own = {d_out, qkv.rows, head * shape.value_dim, shape.value_dim};
    chunk.d_out.StoreOwnRows(own.Read().Rounded());
  }
  const Fragments<kHead> query = Normalized(qkv.Query(key_head), rsqrtf(shape.key_dim));
  const Fragments<kHead> key = Normalized(qkv.Key(key_head), 1);
  chunk.query.StoreOwnRows(query);
  chunk.key.StoreOwnRows(key);
  FillGates<Half>(in, chunk.gates);

  const Gates& gates = chunk.gates;
  Sums<kRows> scores = Product(query, chunk.key);
  scores.Combine(Product(key, chunk.key), [&](int half, int col, float score, float overlap) {
    const int row = OwnRow(half);
    const float decay = gates.Decay(row, col);
    matrix[col][row] = col < row ? gates.beta[row] * decay * overlap : 0;
    return decay * score;
  });
  chunk.for_scans.scores.StoreOwnRows(scores.Rounded());

  Invert(matrix, gates.beta);
  const auto read = [&](int half, int col, float) { return matrix[col][OwnRow(half)]; };
  chunk.for_scans.inverse.StoreOwnRows(Sums<kRows>().Map(read).Rounded());
}

}  // namespace

void Prepare(const Launch& launch, const ops::DeltaRuleInputs& in, const Tensor& d_out) {
  const Chunks chunks(launch, in);
  WithHalf(in.qkv, [&]<typename Half>(Half) {
    Enqueue(launch, PrepareKernel<Half>, {chunks.grid(), kRowThreads}, in, d_out, chunks);
  });
}

}  // namespace octet::cuda::delta
