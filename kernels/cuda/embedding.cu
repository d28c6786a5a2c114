#include "kernels/cuda/vector.cuh"
#include "kernels/ops/embedding.h"

namespace octet::cuda {
namespace {

// It only moves bits, and so serves FP16 too.
__global__ void GatherKernel(const Tensor source, const int32_t* indices, const Tensor out) {
  AwaitPreviousKernel();
  const int64_t row = ThreadInGrid() * kVector / out.cols;
  const int64_t col = ThreadInGrid() * kVector % out.cols;
  if (row >= out.rows) return;
  const int32_t index = indices[row];
  Store(At<Bf16>(out, row, col), LoadIf(index >= 0, At<Bf16>(source, index, col)));
}

// Groups that have so many rows on average get a block each, as BERT's one token type needs.
constexpr int kLongGroup = 1024;

// So many threads own eight columns of one of the table's rows, so there are no atomics.
template <typename T, typename Half, int kSharers>
__global__ void BackwardKernel(const __grid_constant__ ops::EmbeddingBackward args) {
  AwaitPreviousKernel();
  const int64_t first = ThreadInGrid() / kSharers * kVector;
  const int64_t group = first / args.d_table.tensor.cols;
  const int64_t col = first % args.d_table.tensor.cols;
  if (group >= args.groups.starts.size() - 1) return;
  const int sharer = threadIdx.x % kSharers;
  const int32_t* rows = args.groups.rows.as<int32_t>();
  const int begin = args.groups.starts.as<int32_t>()[group];
  const int end = args.groups.starts.as<int32_t>()[group + 1];
  T* target = At<T>(args.d_table.tensor, args.indices.as<int32_t>()[rows[begin]], col);

  Floats sum = LoadIf(sharer == 0, target).Unpack();
#pragma unroll 8
  for (int member = begin + sharer; member < end; member += kSharers) {
    const Floats values = Load(At<Half>(args.d_out, rows[member], col)).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) sum[j] += values[j];
  }
  if constexpr (kSharers > 1) {
    __shared__ float shared[kVector][kWarp];
    sum = EachOf([&](int j) { return BlockSum(sum[j], shared[j]); });
  }
  if (sharer == 0) Store(target, sum);
}

void GatherRows(const Launch& launch, const ops::GatherRows& op) {
  Enqueue(launch, GatherKernel, {BlocksFor(op.out.size() / kVector), kThreads}, op.source,
          op.indices.as<int32_t>(), op.out);
}

void EmbeddingBackward(const Launch& launch, const ops::EmbeddingBackward& args) {
  const Tensor& table = args.d_table.tensor;
  if (!args.d_table.accumulate) cudaMemsetAsync(table.data, 0, table.bytes(), launch.stream);
  const int64_t groups = args.groups.starts.size() - 1;
  const int64_t owners = groups * table.cols / kVector;
  if (owners == 0) return;
  WithType(table, [&]<typename T>(T) {
    WithHalf(args.d_out, [&]<typename Half>(Half) {
      if (args.groups.rows.size() >= groups * kLongGroup) {
        Enqueue(launch, BackwardKernel<T, Half, kThreads>, {owners, kThreads}, args);
      } else {
        Enqueue(launch, BackwardKernel<T, Half, 1>, {BlocksFor(owners), kThreads}, args);
      }
    });
  });
}

const bool kRegistered = Kernels::Register(GatherRows, EmbeddingBackward);

}  // namespace
}  // namespace octet::cuda
