#include <algorithm>
#include <type_traits>

#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/vector.cuh"
#include "kernels/ops/thin_gemms.h"

// A warp takes 64 columns and 16 ranks, and walks down its block's rows 16 at a time. Its part of
// `weight` and of `sum` stays in registers. The order of the columns inside a sum does not matter,
// so each thread feeds the tensor cores with the 16 bytes that it loads. Blocks write partial
// results, which a second kernel adds in a fixed order.

namespace octet::cuda {
namespace {

constexpr int kWarps = kThreads / kWarp;
constexpr int kWarpCols = kThinGemmCols / kWarps;
constexpr int kStepRows = 16;
// Of a row, a thread has so many pairs of neighbouring values.
constexpr int kPairs = kWarpCols / 8;
constexpr int kStages = 4;
// More blocks of rows would make the second kernel the slower one.
constexpr int kMostRowBlocks = 64;

struct Arguments {
  // At the first of the columns that take part. `thin` and `weight` are null if absent.
  const char *wide, *thin, *weight;
  int64_t wide_stride, thin_stride;
  int rows, cols, rank, block_rows;
  // Column blocks x rows x rank, and row blocks x rank x cols.
  float *projected, *sums;
};

// Zeros arrive for what is not inside.
__device__ void CopyAsync(uint4& to, const char* from, bool inside) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(
                   static_cast<uint32_t>(__cvta_generic_to_shared(&to))),
               "l"(from), "r"(inside ? 16 : 0)
               : "memory");
}

// The values of two FP8 codes in BF16: their bits are moved, and the exponent's bias is mended.
template <DType kCodes>
__device__ uint32_t WidenPair(uint32_t word, int half) {
  constexpr bool kIsE4M3 = kCodes == DType::kE4M3;
  const uint32_t spread = __byte_perm(word, 0, half == 0 ? 0x1404 : 0x3424);
  uint32_t pair = (spread & 0x80008000U) | (spread & 0x7f007f00U) >> (kIsE4M3 ? 4 : 3);
  // 2^120 or 2^112, and -0.
  asm("fma.rn.bf16x2 %0, %0, %1, %2;"
      : "+r"(pair)
      : "r"(kIsE4M3 ? 0x7b807b80U : 0x77807780U), "r"(0x80008000U));
  return pair;
}

template <DType kWide>
struct Layout {
  static constexpr int kValueBytes = IsFp8(kWide) ? 1 : 2;
  // A thread's loads from each of its two rows, and the pairs in one.
  static constexpr int kLoads = kValueBytes;
  static constexpr int kLoadPairs = kPairs / kLoads;

  struct Shared {
    // Each thread reads back what it copied, so these need no barrier.
    uint4 wide[kStages][2][kLoads][kThreads];
    uint4 thin[kStages][kThreads];
    // Two sets take turns, which leaves one barrier for each step.
    float4 projected[2][kWarps][2][kWarp];
  };

  // Of the first value of one of this thread's pairs.
  __device__ static int Column(int pair) {
    return blockIdx.y * kThinGemmCols + threadIdx.x / kWarp * kWarpCols +
           2 * ((pair / kLoadPairs * 4 + threadIdx.x % 4) * kLoadPairs + pair % kLoadPairs);
  }

  __device__ static void Unpack(const uint4 (&loaded)[kLoads][kThreads],
                                uint32_t (&pairs)[kPairs]) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const uint4 vector = loaded[load][threadIdx.x];
      const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
      for (int i = 0; i < kLoadPairs; ++i) {
        if constexpr (IsFp8(kWide)) {
          pairs[i] = WidenPair<kWide>(words[i / 2], i % 2);
        } else {
          pairs[load * kLoadPairs + i] = words[i];
        }
      }
    }
  }
};

template <DType kWide, bool kProjects, bool kSums>
__global__ void __launch_bounds__(kThreads, 2)
    ThinGemmsKernel(const __grid_constant__ Arguments args) {
  AwaitPreviousKernel();
  using Wide = Layout<kWide>;
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<typename Wide::Shared*>(memory);
  const int lane = threadIdx.x % kWarp;
  // A thread has this row or rank of each 8.
  const int own = lane / 4;
  const int first_rank = blockIdx.x * kThinGemmRanks;
  const int first_row = blockIdx.z * args.block_rows;
  const int end_row = min(first_row + args.block_rows, args.rows);

  const auto copy = [&](int step) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + step * kStepRows + 8 * half + own;
#pragma unroll
      for (int load = 0; load < Wide::kLoads; ++load) {
        const int col = Wide::Column(load * Wide::kLoadPairs);
        CopyAsync(shared.wide[step % kStages][half][load][threadIdx.x],
                  args.wide + row * args.wide_stride + col * Wide::kValueBytes,
                  row < end_row && col < args.cols);
      }
    }
    if constexpr (kSums) {
      const int row = first_row + step * kStepRows + lane / 16 * 8 + lane % 8;
      const int rank = first_rank + lane / 8 % 2 * 8;
      CopyAsync(shared.thin[step % kStages][threadIdx.x],
                args.thin + row * args.thin_stride + 2 * rank, row < end_row && rank < args.rank);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  for (int step = 0; step + 1 < kStages; ++step) copy(step);

  uint32_t weight[2][kPairs];
#pragma unroll
  for (int i = 0; i < (kProjects ? 2 * kPairs : 0); ++i) {
    const int rank = first_rank + i / kPairs * 8 + own;
    const int col = Wide::Column(i % kPairs);
    weight[i / kPairs][i % kPairs] =
        rank < args.rank && col < args.cols
            ? *reinterpret_cast<const uint32_t*>(args.weight + 2 * (rank * args.cols + col))
            : 0;
  }

  float4 sums[kPairs] = {};
  for (int step = 0; first_row + step * kStepRows < end_row; ++step) {
    __syncwarp();
    copy(step + kStages - 1);
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 1) : "memory");
    uint32_t upper[kPairs], lower[kPairs];
    Wide::Unpack(shared.wide[step % kStages][0], upper);
    Wide::Unpack(shared.wide[step % kStages][1], lower);

    if constexpr (kProjects) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float4 products = {};
#pragma unroll
        for (int i = 0; i < kPairs; i += 2) {
          Multiply<kWide>(products, {upper[i], lower[i], upper[i + 1], lower[i + 1]},
                          weight[half][i], weight[half][i + 1]);
        }
        shared.projected[step % 2][threadIdx.x / kWarp][half][lane] = products;
      }
    }
    if constexpr (kSums) {
      __syncwarp();
      uint4 thin;
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(thin.x), "=r"(thin.y), "=r"(thin.z), "=r"(thin.w)
                   : "r"(static_cast<uint32_t>(
                       __cvta_generic_to_shared(&shared.thin[step % kStages][threadIdx.x])))
                   : "memory");
#pragma unroll
      for (int i = 0; i < kPairs; ++i)
        Multiply<kWide>(sums[i], thin, Transposed(upper[i]), Transposed(lower[i]));
    }
    if constexpr (kProjects) {
      __syncthreads();
      float total = 0;
#pragma unroll
      for (const auto& warp : shared.projected[step % 2])
        total += reinterpret_cast<const float*>(warp)[threadIdx.x];
      // This is one of the four values of some lane, for one half of the ranks.
      const int holder = threadIdx.x / 4 % kWarp;
      const int row = first_row + step * kStepRows + threadIdx.x / 2 % 2 * 8 + holder / 4;
      const int rank =
          first_rank + threadIdx.x / (4 * kWarp) * 8 + holder % 4 * 2 + threadIdx.x % 2;
      if (row < end_row && rank < args.rank)
        args.projected[(int64_t{blockIdx.y} * args.rows + row) * args.rank + rank] = total;
    }
  }

#pragma unroll
  for (int i = 0; i < (kSums ? 2 * kPairs : 0); ++i) {
    const int rank = first_rank + i / kPairs * 8 + own;
    const int col = Wide::Column(i % kPairs);
    const float4& pairs = sums[i % kPairs];
    if (rank >= args.rank || col >= args.cols) continue;
    *reinterpret_cast<float2*>(args.sums + (blockIdx.z * args.rank + rank) * args.cols + col) =
        i < kPairs ? float2{pairs.x, pairs.y} : float2{pairs.z, pairs.w};
  }
}

// `count` matrices of FP32, whose sum goes to `cols` columns of the sink.
struct Terms {
  const float* values;
  int count;
  GradientSink sink;
  int first_col, cols;

  __host__ __device__ int size() const { return sink.tensor.rows * cols; }
};

template <typename T>
__device__ void Put(const Terms& terms, int index, float value) {
  T* target = At<T>(terms.sink.tensor, index / terms.cols, terms.first_col + index % terms.cols);
  *target = terms.sink.accumulate ? static_cast<float>(*target) + value : value;
}

__global__ void __launch_bounds__(kThreads)
    AddTermsKernel(const __grid_constant__ Terms first, const __grid_constant__ Terms second,
                   float scale, const Fp8Scale* codes) {
  AwaitPreviousKernel();
  const bool in_first = ThreadInGrid() < first.size();
  const Terms& terms = in_first ? first : second;
  const int index = ThreadInGrid() - (in_first ? 0 : first.size());
  const int64_t size = terms.size();
  if (index >= size) return;
  float sum = 0;
#pragma unroll 8
  for (int term = 0; term < terms.count; ++term) sum += terms.values[term * size + index];
  sum *= codes == nullptr ? scale : scale * codes->inverse;
  if (terms.sink.tensor.dtype == DType::kF32) return Put<float>(terms, index, sum);
  if (terms.sink.tensor.dtype == DType::kF16) return Put<Fp16>(terms, index, sum);
  Put<Bf16>(terms, index, sum);
}

template <DType kWide>
void Start(const Launch& launch, dim3 blocks, const Arguments& args) {
  const auto kernel = args.thin == nullptr     ? ThinGemmsKernel<kWide, true, false>
                      : args.weight == nullptr ? ThinGemmsKernel<kWide, false, true>
                                               : ThinGemmsKernel<kWide, true, true>;
  constexpr int kBytes = sizeof(typename Layout<kWide>::Shared);
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes);
  Enqueue(launch, kernel, {blocks, kThreads, kBytes}, args);
}

void ThinGemms(const Launch& launch, const ops::ThinGemms& op) {
  const Tensor& wide = op.wide.matrix;
  const int rank = op.columns.CountIn(op.projected ? op.projected : op.thin);
  if (rank > kMostThinRank) {
    for (const ops::Gemm& gemm : op.AsGemms()) Kernels::Run(launch, OpCall::Of(gemm));
    return;
  }

  const int rows = wide.rows;
  const int cols = op.wide.depth();
  dim3 blocks(DivideUp(rank, kThinGemmRanks), DivideUp(cols, kThinGemmCols));
  const int row_blocks =
      std::clamp<int>(kMostThinGemmBlocks / (blocks.x * blocks.y), 1, kMostRowBlocks);
  const int block_rows = RoundUp(DivideUp(rows, row_blocks), kStepRows);
  blocks.z = DivideUp(rows, block_rows);

  auto* projected = static_cast<float*>(launch.scratch);
  float* sums = projected + (op.projected ? int64_t{blocks.y} * rows * rank : 0);
  const Arguments args = {wide.Values(op.wide.columns.first, 0).as<char>(),
                          op.thin ? op.thin.Values(op.columns.first, 0).as<char>() : nullptr,
                          op.weight.as<char>(),
                          wide.cols * SizeOf(wide.dtype),
                          op.thin.cols * SizeOf(op.thin.dtype),
                          rows,
                          cols,
                          rank,
                          block_rows,
                          projected,
                          sums};
  using enum DType;
  (wide.dtype == kE4M3   ? Start<kE4M3>
   : wide.dtype == kE5M2 ? Start<kE5M2>
   : wide.dtype == kF16  ? Start<kF16>
                         : Start<kBF16>)(launch, blocks, args);

  const Terms first = {sums, static_cast<int>(blocks.z), op.sum, 0, cols};
  const Terms second = {projected,
                        static_cast<int>(blocks.y),
                        {op.projected},
                        static_cast<int>(op.columns.first),
                        rank};
  Enqueue(launch, AddTermsKernel, {BlocksFor(first.size() + second.size()), kThreads}, first,
          second, op.scale, op.wide.scale);
}

const bool kRegistered = Kernels::Register(ThinGemms);

}  // namespace
}  // namespace octet::cuda
