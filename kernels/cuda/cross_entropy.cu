#include <algorithm>
#include <cfloat>

#include "kernels/cuda/operand_writer.cuh"
#include "kernels/ops/cross_entropy.h"

namespace octet::cuda {
namespace {

constexpr int kRowThreads = 1024;
constexpr int kInFlight = 4;

// The largest value so far, and the sum of exp(value - largest).
struct RunningSum {
  __device__ void Raise(float value) {
    value = fmaxf(value, largest);
    sum *= FastExp(largest - value);
    largest = value;
  }

  float largest = -FLT_MAX;
  float sum = 0;
};

template <typename Half>
__device__ Floats Logits(const Packed<Half>& packed, int col, int vocab_size) {
  Floats values = packed.Unpack();
  if (col + kVector > vocab_size) {
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] = col + j < vocab_size ? values[j] : -INFINITY;
  }
  return values;
}

template <typename Half>
__device__ void StoreGradient(const ops::CrossEntropy& args, int col, const Floats& values) {
  const Tensor& codes = args.codes.values;
  if (!codes) return Store(At<Half>(args.logits, blockIdx.x, col), values);
  *reinterpret_cast<uint2*>(At<uint8_t>(codes, blockIdx.x, col)) =
      codes.dtype == DType::kE5M2 ? EncodeFp8<DType::kE5M2>(values)
                                  : EncodeFp8<DType::kE4M3>(values);
}

// A block takes a row and passes over it twice. The first `kept` columns wait in shared memory
// between the passes; the rest of all rows in flight fits in L2, so memory sees one read.
template <typename Half>
__global__ void __launch_bounds__(kRowThreads)
    CrossEntropyKernel(const __grid_constant__ ops::CrossEntropy args, int kept) {
  AwaitPreviousKernel();
  extern __shared__ uint4 shared_row[];
  __shared__ float shared[2][kWarp];
  Half* cache = reinterpret_cast<Half*>(shared_row);
  const Half* row = At<Half>(args.logits, blockIdx.x, 0);
  const int cols = args.logits.cols;
  const int vocab_size = args.vocab_size;
  const int first = threadIdx.x * kVector;
  constexpr int kStride = kRowThreads * kVector;

  const int label = args.labels.as<int32_t>()[blockIdx.x];
  if (label < 0) {
    if (threadIdx.x == 0) args.losses.as<float>()[blockIdx.x] = 0;
    if (!args.write_gradient) return;
    for (int col = first; col < cols; col += kStride) StoreGradient<Half>(args, col, {});
    return;
  }
  const float chosen = row[label];

  RunningSum running;
  for (int begin = first; begin < cols; begin += kInFlight * kStride) {
    Packed<Half> in[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      in[i] = LoadIf(begin + i * kStride < cols, row + begin + i * kStride);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int col = begin + i * kStride;
      if (col >= cols) break;
      if (col < kept) Store(cache + col, in[i]);
      const Floats values = Logits(in[i], col, vocab_size);
      float largest = values[0];
#pragma unroll
      for (int j = 1; j < kVector; ++j) largest = fmaxf(largest, values[j]);
      running.Raise(largest);
#pragma unroll
      for (int j = 0; j < kVector; ++j) running.sum += FastExp(values[j] - running.largest);
    }
  }
  const float warp_largest = WarpMax(running.largest);
  if (threadIdx.x % kWarp == 0) shared[0][threadIdx.x / kWarp] = warp_largest;
  __syncthreads();
  running.Raise(WarpMax(shared[0][threadIdx.x % kWarp]));
  const float log_sum_exp = running.largest + logf(BlockSum(running.sum, shared[1]));
  if (threadIdx.x == 0) args.losses.as<float>()[blockIdx.x] = log_sum_exp - chosen;
  if (!args.write_gradient) return;
  const float* weights = args.weights.as<float>();
  const float scale = args.loss_scale * (args.codes ? args.codes.scale->scale : 1) *
                      (weights == nullptr ? 1 : weights[blockIdx.x]);

// Backwards, to read the part that is in L2 before the writes push it out.
#pragma unroll 2
  for (int col = first + (cols - 1) / kStride * kStride; col >= 0; col -= kStride) {
    if (col >= cols) continue;
    Floats values = Logits(col < kept ? Load(cache + col) : Load(row + col), col, vocab_size);
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] = FastExp(values[j] - log_sum_exp);
    if (label >= col && label < col + kVector) [[unlikely]] {
#pragma unroll
      for (int j = 0; j < kVector; ++j) values[j] -= col + j == label ? 1 : 0;
    }
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] *= scale;
    StoreGradient<Half>(args, col, values);
  }
}

// Asks for all the shared memory that a block can have, and returns how many columns that holds.
template <typename Half>
int MostColumnsKept() {
  int device = 0;
  int bytes = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  // Leaves some to the static arrays, and to L1 for the loads in flight.
  bytes = (bytes - (32 << 10)) / 1024 * 1024;
  cudaFuncSetAttribute(CrossEntropyKernel<Half>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       bytes);
  return bytes / sizeof(Half);
}

void CrossEntropy(const Launch& launch, const ops::CrossEntropy& args) {
  WithHalf(args.logits, [&]<typename Half>(Half) {
    static const int64_t most_kept = MostColumnsKept<Half>();
    const int kept = args.write_gradient ? std::min(args.logits.cols, most_kept) : 0;
    Enqueue(launch, CrossEntropyKernel<Half>, {args.logits.rows, kRowThreads, kept * sizeof(Half)},
            args, kept);
  });
  Transpose(launch, args.codes);
}

const bool kRegistered = Kernels::Register(CrossEntropy);

}  // namespace
}  // namespace octet::cuda
