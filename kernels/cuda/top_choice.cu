#include "kernels/cuda/vector.cuh"
#include "kernels/ops/top_choice.h"

namespace octet::cuda {
namespace {

// A block takes a row.
template <typename Half>
__global__ void __launch_bounds__(kThreads) IsTopChoiceKernel(const ops::IsTopChoice args) {
  AwaitPreviousKernel();
  const Half* row = At<Half>(args.logits, blockIdx.x, 0);
  const int label = args.labels.as<int32_t>()[blockIdx.x];
  bool is_top = label >= 0;
  if (is_top) {
    const float chosen = row[label];
    for (int col = threadIdx.x; col < args.vocab_size; col += kThreads) {
      is_top &= ops::Yields(row[col], col, chosen, label);
    }
  }
  is_top = __syncthreads_and(is_top) != 0;
  if (threadIdx.x == 0) args.hits.as<float>()[blockIdx.x] = is_top ? 1 : 0;
}

void IsTopChoice(const Launch& launch, const ops::IsTopChoice& args) {
  WithHalf(args.logits, [&]<typename Half>(Half) {
    Enqueue(launch, IsTopChoiceKernel<Half>, {args.logits.rows, kThreads}, args);
  });
}

const bool kRegistered = Kernels::Register(IsTopChoice);

}  // namespace
}  // namespace octet::cuda
