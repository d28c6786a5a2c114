#include "kernels/cuda/delta/chunk.cuh"

// Backward computes the states again, so a layer saves only its inputs.

namespace octet::cuda::delta {
namespace {

constexpr int kWarps = kRowThreads / kWarp;

struct Shared {
  // The gradients of Q K^T and of K K^T.
  FragmentMatrix<kRows, kRows> d_scores, d_overlaps;
  // A row's log decay is part of each decay that spans it. These are the gradients of the
  // logarithms of the decays: of those that end at a row, of those that begin there (each warp's
  // share), of `leaving` and of `kept`.
  float ending[kRows];
  float beginning[kWarps][kRows];
  float leaving[kRows];
  float kept[kWarps];
  // The update times the value's gradient.
  float d_log_beta[kRows];
};

__device__ void StoreByRow(ByRow values, float* rows) {
  if (Lane() % 4 == 0) rows[OwnRow(0)] = values[0], rows[OwnRow(1)] = values[1];
}

// Of the products of two rows of the chunk, D Q K^T and D K K^T. Returns their part of `ending`.
__device__ ByRow PairGradients(const Chunk& chunk, Shared& shared) {
  Sums<kRows> d_scores = Product(OwnRows(chunk.d_out), chunk.update.T());
  Sums<kRows> d_overlaps = Product(OwnRows(chunk.d_value.T()), chunk.update.T());
  const Sums<kRows> decays = Sums<kRows>().Map(
      [&](int half, int col, float) { return chunk.gates.Decay(OwnRow(half), col); });
  d_scores.Combine(decays, [](int, int, float x, float decay) { return x * decay; });
  d_overlaps.Combine(decays, [](int half, int col, float x, float decay) {
    return col < OwnRow(half) ? -x * decay : 0;
  });
  shared.d_scores.StoreOwnRows(d_scores.Rounded());
  shared.d_overlaps.StoreOwnRows(d_overlaps.Rounded());

  const auto below = [](int half, int col, float a, float b) {
    return col < OwnRow(half) ? a * b : 0;
  };
  d_scores.Combine(Product(OwnRows(chunk.query), chunk.key), below);
  d_overlaps.Combine(Product(OwnRows(chunk.key), chunk.key), below);
  ByRow ending = {};
#pragma unroll
  for (int i = 0; i < kRows / 8; ++i) {
    const float4 a = d_scores.values[i], b = d_overlaps.values[i];
    const float4 terms = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
    ending = {ending[0] + terms.x + terms.y, ending[1] + terms.z + terms.w};
    float2 columns = {terms.x + terms.z, terms.y + terms.w};
#pragma unroll
    for (int distance = 4; distance < kWarp; distance *= 2) {
      columns.x += __shfl_xor_sync(kAllLanes, columns.x, distance);
      columns.y += __shfl_xor_sync(kAllLanes, columns.y, distance);
    }
    float* target = &shared.beginning[Warp()][8 * i + Lane() % 4 * 2];
    if (Lane() < 4) target[0] = columns.x, target[1] = columns.y;
  }
  return ending.Summed();
}

// Returns its part of `ending`.
__device__ ByRow QueryGradient(Chunk& chunk, const Shared& shared) {
  Sums<kHead> d_query = Product(OwnRows(chunk.d_out), chunk.state.T());
  d_query.ScaleRows(OfOwnRows(chunk.gates.entering));
  const ByRow ending = d_query.RowDots(Widened(OwnRows(chunk.query)));
  d_query.AddProduct(OwnRows(shared.d_scores), chunk.key.T());
  chunk.gradients.d_query.StoreOwnRows(d_query.Rounded());
  return ending;
}

// The same.
__device__ ByRow KeyGradient(Chunk& chunk, Shared& shared) {
  const ByRow entering = OfOwnRows(chunk.gates.entering);
  Sums<kHead> d_key = Product(OwnRows(chunk.update.T()), chunk.d_state.T());
  d_key.ScaleRows(OfOwnRows(chunk.gates.leaving));
  const ByRow leaving = d_key.RowDots(Widened(OwnRows(chunk.key)));
  StoreByRow(leaving, shared.leaving);
  d_key.AddProduct(
      Widened(OwnRows(chunk.d_value.T())).ScaleRows({-entering[0], -entering[1]}).Rounded(),
      chunk.state.T());
  const ByRow both = d_key.RowDots(Widened(OwnRows(chunk.key)));
  d_key.AddProduct(OwnRows(shared.d_scores.T()), chunk.query.T())
      .AddProduct(OwnRows(shared.d_overlaps), chunk.key.T())
      .AddProduct(OwnRows(shared.d_overlaps.T()), chunk.key.T());
  chunk.gradients.d_key.StoreOwnRows(d_key.Rounded());
  return {both[0] - leaving[0], both[1] - leaving[1]};
}

__device__ void KeptGradient(const Chunk& chunk, Shared& shared) {
  float sum = 0;
  for (int rows = Warp(); rows < kHead / kWarpRows; rows += kWarps) {
    const ByRow dots =
        Widened(OwnRows(chunk.state, rows)).RowDots(Widened(OwnRows(chunk.d_state, rows)));
    sum += dots[0] + dots[1];
  }
  // Four lanes have each row's.
  sum = WarpSum(sum) / 4;
  if (Lane() == 0) shared.kept[Warp()] = sum * chunk.gates.kept();
}

// A thread takes a row.
template <typename Half>
__device__ void GateGradients(const ops::DeltaRuleBackward& op, const Shared& shared,
                              Chunk& chunk) {
  const int own = threadIdx.x;
  const int row = blockIdx.x * kRows + own;
  float d_a_log = 0, d_a = 0;
  if (own < kRows && row < op.d_gates.rows) {
    float d_log_decay = 0;
    for (const float share : shared.kept) d_log_decay += share;
    for (int other = 0; other < kRows; ++other) {
      float ends = shared.ending[other];
      for (const auto& share : shared.beginning) ends -= share[other];
      d_log_decay += other < own ? shared.leaving[other] : ends;
    }
    const ops::DeltaGates gates = GatesOf<Half>(op.in, row);
    d_a_log = d_log_decay * gates.log_decay;
    d_a = d_log_decay * gates.decay_slope;
    Half* d_gates = At<Half>(op.d_gates, row, blockIdx.y);
    // The update and the value's gradient both have beta as a factor.
    const float beta = gates.strength;
    d_gates[0] = beta > 0 ? shared.d_log_beta[own] / beta * (1 - beta) : 0;
    d_gates[op.in.shape.value_heads] = d_a;
  }
  __shared__ float warps[2][kWarps];
  d_a_log = BlockSum(d_a_log, warps[0]);
  d_a = BlockSum(d_a, warps[1]);
  if (own == 0) chunk.gradients.d_a_log = d_a_log, chunk.gradients.d_dt_bias = d_a;
}

template <typename Half>
__global__ void __launch_bounds__(kRowThreads, 2)
    GradientsKernel(const __grid_constant__ ops::DeltaRuleBackward op, const Chunks chunks) {
  AwaitPreviousKernel();
  __shared__ Shared shared;
  Chunk& chunk = chunks.own();
  const Sums<kHead> d_value = Widened(OwnRows(chunk.d_value.T()));
  StoreByRow(d_value.RowDots(Widened(OwnRows(chunk.update.T()))), shared.d_log_beta);
  QkvColumns<Half>{op.in.shape, op.d_qkv, op.d_qkv.rows}.Value(blockIdx.y).Write(d_value);
  KeptGradient(chunk, shared);
  const ByRow pairs = PairGradients(chunk, shared);
  __syncthreads();
  const ByRow query = QueryGradient(chunk, shared);
  const ByRow key = KeyGradient(chunk, shared);
  StoreByRow({pairs[0] + query[0] + key[0], pairs[1] + query[1] + key[1]}, shared.ending);
  __syncthreads();
  GateGradients<Half>(op, shared, chunk);
}

// Sums over the value heads that share a query (blockIdx.z is 0) or a key, and goes back through
// its normalization.
template <typename Half>
__global__ void __launch_bounds__(kRowThreads, 2)
    NormalizationKernel(const __grid_constant__ ops::DeltaRuleBackward op, const Chunks chunks) {
  AwaitPreviousKernel();
  const ops::DeltaShape& shape = op.in.shape;
  const bool is_query = blockIdx.z == 0;
  Sums<kHead> gradient;
  for (int i = 0; i < shape.group(); ++i) {
    const auto& terms = chunks.at(blockIdx.x, blockIdx.y * shape.group() + i).gradients;
    gradient.Combine(Widened(OwnRows(is_query ? terms.d_query : terms.d_key)),
                     [](int, int, float sum, float term) { return sum + term; });
  }
  const auto columns = [&](const Tensor& tensor, int64_t rows) {
    const QkvColumns<Half> qkv = {shape, tensor, rows};
    return is_query ? qkv.Query(blockIdx.y) : qkv.Key(blockIdx.y);
  };
  Sums<kHead> unit = columns(op.in.qkv, op.in.packing.tokens).Read();
  const ByRow factor = Normalizer(unit, 1);
  const ByRow along = gradient.RowDots(unit.ScaleRows(factor));
  const float length = is_query ? rsqrtf(shape.key_dim) : 1;
  gradient.Combine(unit, [&](int half, int, float d, float x) {
    return length * factor[half] * (d - x * along[half]);
  });
  columns(op.d_qkv, op.d_qkv.rows).Write(gradient);
}

__device__ void StoreSum(float term, const GradientSink& sink) {
  const float sum = WarpSum(term);
  if (sink.tensor.data == nullptr || Lane() != 0) return;
  float& target = sink.tensor.as<float>()[blockIdx.x];
  target = sum + (sink.accumulate ? target : 0);
}

// A warp takes a head.
__global__ void ParametersKernel(const __grid_constant__ ops::DeltaRuleBackward op,
                                 const Chunks chunks) {
  AwaitPreviousKernel();
  float d_a_log = 0, d_dt_bias = 0;
  for (int index = Lane(); index < chunks.count; index += kWarp) {
    d_a_log += chunks.at(index, blockIdx.x).gradients.d_a_log;
    d_dt_bias += chunks.at(index, blockIdx.x).gradients.d_dt_bias;
  }
  StoreSum(d_a_log, op.d_a_log);
  StoreSum(d_dt_bias, op.d_dt_bias);
}

void Backward(const Launch& launch, const ops::DeltaRuleBackward& op) {
  const Chunks chunks(launch, op.in);
  Prepare(launch, op.in, op.d_out);
  Scan(launch, op.in);
  ScanBackward(launch, op.in);
  const dim3 key_heads(chunks.count, op.in.shape.key_heads, 2);
  WithHalf(op.d_out, [&]<typename Half>(Half) {
    Enqueue(launch, GradientsKernel<Half>, {chunks.grid(), kRowThreads}, op, chunks);
    Enqueue(launch, NormalizationKernel<Half>, {key_heads, kRowThreads}, op, chunks);
  });
  Enqueue(launch, ParametersKernel, {chunks.heads, kWarp}, op, chunks);
}

const bool kRegistered = Kernels::Register(Backward);

}  // namespace
}  // namespace octet::cuda::delta
