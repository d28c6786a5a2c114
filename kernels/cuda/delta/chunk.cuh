#pragma once

#include "kernels/cuda/fragments.cuh"
#include "kernels/ops/delta_rule.h"

// The gated delta rule in chunks of 64 rows, as in "Gated Delta Networks" (Yang, Kautz and
// Hatamizadeh, 2025). Let S be the state before a chunk, and D the decay from row j to row i. Then
// what the rows write to the state, their results and the next state are
//   U  = (I + beta D K K^T below the diagonal)^-1 beta (V - entering K S)
//   O  = entering Q S + (D Q K^T) U
//   S' = kept S + (leaving K)^T U
// where D and the vectors multiply value by value. Only the scan over S runs from chunk to chunk.
//
// Chunks lie over the packed rows and ignore where samples begin: between two samples, the decay is
// zero. The state is FP32. The factors of all products are BF16, also in an FP16 job.

namespace octet::cuda::delta {

inline constexpr int kRows = kDeltaChunkRows;
// Smaller heads are filled up with zeros.
inline constexpr int kHead = kLargestDeltaHead;
// For kernels in which a warp has 16 of a chunk's rows.
inline constexpr int kRowThreads = kRows / kWarpRows * kWarp;

struct Gates {
  __device__ float Decay(int to, int from) const {
    return from <= to && from >= start[to] ? __expf(log_decay[to] - log_decay[from]) : 0;
  }
  __device__ float kept() const { return entering[kRows - 1]; }

  // Of the row's sample. It is negative if that began in an earlier chunk.
  int start[kRows];
  // Summed from there, or from the chunk's first row.
  float log_decay[kRows];
  float beta[kRows];
  // The decay from the state before the chunk to the row, and from the row to the state after it.
  float entering[kRows];
  float leaving[kRows];
};

// What the kernels hand each other for one chunk of one value head.
struct Chunk {
  Gates gates;
  // Normalized.
  FragmentMatrix<kRows, kHead> query, key;
  FragmentMatrix<kRows, kHead> d_out;
  union {
    struct {
      FragmentMatrix<kRows, kHead> value;
      // D Q K^T, and the inverse times beta.
      FragmentMatrix<kRows, kRows> scores, inverse;
    } for_scans;
    struct {
      FragmentMatrix<kRows, kHead> d_query, d_key;
      float d_a_log, d_dt_bias;
    } gradients;
  };
  // These four are transposed. `d_state` is for the state after the chunk.
  FragmentMatrix<kHead, kHead> state, d_state;
  FragmentMatrix<kHead, kRows> update, d_value;
};
static_assert(sizeof(Chunk) <= kDeltaChunkBytes);

// All of a micro-batch, in the scratch memory.
struct Chunks {
  Chunks(const Launch& launch, const ops::DeltaRuleInputs& in)
      : count(DivideUp(in.qkv.rows, kRows)),
        heads(in.shape.value_heads),
        first(static_cast<Chunk*>(launch.scratch)) {}

  __device__ Chunk& at(int index, int head) const { return first[index * heads + head]; }
  // In a kernel whose grid is grid().
  __device__ Chunk& own() const { return at(blockIdx.x, blockIdx.y); }
  dim3 grid() const { return dim3(count, heads); }

  int count, heads;
  Chunk* first;
};

// One head's columns of an activation, in the rows of the block's chunk. The order of a head's
// columns does not matter to any product, so a lane takes the eight that one access moves.
template <typename Half>
struct HeadColumns {
  __device__ Sums<kHead> Read() const {
    Sums<kHead> sums;
    ForEachVector([&](int half, int first, Half* address, bool inside) {
      const Floats values = LoadIf(inside, address).Unpack();
#pragma unroll
      for (int i = 0; i < kVector; ++i) ValueOf(sums, half, first, i) = values[i];
    });
    return sums;
  }

  __device__ void Write(Sums<kHead> sums) const {
    ForEachVector([&](int half, int first, Half* address, bool inside) {
      Floats values;
#pragma unroll
      for (int i = 0; i < kVector; ++i) values[i] = ValueOf(sums, half, first, i);
      if (inside) Store(address, values);
    });
  }

  __device__ static float& ValueOf(Sums<kHead>& sums, int half, int first, int i) {
    float4& four = sums.values[first + i / 2];
    return half == 0 ? (i % 2 == 0 ? four.x : four.y) : (i % 2 == 0 ? four.z : four.w);
  }

  template <typename Visit>
  __device__ void ForEachVector(Visit visit) const {
#pragma unroll
    for (int i = 0; i < 2 * kHead / 32; ++i) {
      const int row = blockIdx.x * kRows + OwnRow(i % 2);
      const int col = i / 2 * 32 + Lane() % 4 * kVector;
      visit(i % 2, i / 2 * 4, At<Half>(tensor, row, first_col + col), row < rows && col < width);
    }
  }

  const Tensor& tensor;
  // Later rows are neither read nor written.
  int64_t rows;
  int64_t first_col;
  int width;
};

// Where the heads are in `qkv`, or in its gradient.
template <typename Half>
struct QkvColumns {
  __device__ HeadColumns<Half> Query(int key_head) const {
    return {tensor, rows, key_head * shape.key_dim, shape.key_dim};
  }
  __device__ HeadColumns<Half> Key(int key_head) const { return Query(shape.key_heads + key_head); }
  __device__ HeadColumns<Half> Value(int head) const {
    return {tensor, rows, 2 * shape.key_width() + head * shape.value_dim, shape.value_dim};
  }

  const ops::DeltaShape& shape;
  const Tensor& tensor;
  int64_t rows;
};

// What scales each row to this length.
__device__ inline ByRow Normalizer(const Sums<kHead>& rows, float length) {
  const ByRow squares = rows.RowDots(rows);
  return {length * rsqrtf(squares[0] + ops::kDeltaNormEpsilon),
          length * rsqrtf(squares[1] + ops::kDeltaNormEpsilon)};
}

__device__ inline ByRow OfOwnRows(const float* values) {
  return {values[OwnRow(0)], values[OwnRow(1)]};
}

// The gates of one token of the block's head. Those of padding do nothing.
template <typename Half>
__device__ ops::DeltaGates GatesOf(const ops::DeltaRuleInputs& in, int row) {
  if (row >= in.packing.tokens) return {};
  const int head = blockIdx.y;
  const Half* gates = At<Half>(in.gates, row, head);
  return ops::DeltaGates::Of(gates[0], gates[in.shape.value_heads], in.a_log.as<float>()[head],
                             in.dt_bias.as<float>()[head]);
}

// Fills in the gates, the inputs, `scores` and `inverse`. `d_out` may be absent.
void Prepare(const Launch& launch, const ops::DeltaRuleInputs& in, const Tensor& d_out);
// Fills in `state` and `update`.
void Scan(const Launch& launch, const ops::DeltaRuleInputs& in);
// Fills in `d_state` and `d_value`.
void ScanBackward(const Launch& launch, const ops::DeltaRuleInputs& in);

}  // namespace octet::cuda::delta
