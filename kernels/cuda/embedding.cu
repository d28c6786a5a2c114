#include "kernels/cuda/vector.cuh"

namespace octet::cuda {
namespace {

// It only moves bits, and so serves FP16 too.
__global__ void GatherKernel(const Tensor source, const int32_t* indices, const Tensor out) {
  const int64_t row = ThreadInGrid() * kVector / out.cols;
  const int64_t col = ThreadInGrid() * kVector % out.cols;
  if (row >= out.rows) return;
  const int32_t index = indices[row];
  Store(At<Bf16>(out, row, col), LoadIf(index >= 0, At<Bf16>(source, index, col)));
}

// A thread owns eight columns of one token's row, so there are no atomics.
template <typename T, typename Half>
__global__ void BackwardKernel(const __grid_constant__ EmbeddingBackwardArgs args) {
  const int64_t group = ThreadInGrid() * kVector / args.table.cols;
  const int64_t col = ThreadInGrid() * kVector % args.table.cols;
  if (group >= args.group_starts.size() - 1) return;
  const int32_t* rows = args.grouped_rows.as<int32_t>();
  const int begin = args.group_starts.as<int32_t>()[group];
  const int end = args.group_starts.as<int32_t>()[group + 1];
  T* target = At<T>(args.table, args.tokens.as<int32_t>()[rows[begin]], col);

  Floats sum = Load(target).Unpack();
#pragma unroll 8
  for (int member = begin; member < end; ++member) {
    const Floats values = Load(At<Half>(args.gradient, rows[member], col)).Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) sum[j] += values[j];
  }
  Store(target, sum);
}

}  // namespace

void GatherRows(const Launch& launch, const Tensor& source, const Tensor& indices,
                const Tensor& out) {
  GatherKernel<<<BlocksFor(out.size() / kVector), kThreads, 0, launch.stream>>>(
      source, indices.as<int32_t>(), out);
}

void EmbeddingBackward(const Launch& launch, const EmbeddingBackwardArgs& args) {
  const int64_t threads = (args.group_starts.size() - 1) * args.table.cols / kVector;
  if (threads == 0) return;
  WithType(args.table, [&]<typename T>(T) {
    WithHalf(args.gradient, [&]<typename Half>(Half) {
      BackwardKernel<T, Half><<<BlocksFor(threads), kThreads, 0, launch.stream>>>(args);
    });
  });
}

}  // namespace octet::cuda
