#include <algorithm>

#include "kernels/cuda/glu.cuh"
#include "kernels/cuda/patch_writer.cuh"
#include "kernels/ops/gates.h"

namespace octet::cuda {
namespace {

using enum ops::Activation;

template <Output kOutput>
__global__ void __launch_bounds__(kThreads)
    SigmoidKernel(const __grid_constant__ ops::SigmoidGate op) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  const Patch patch(op.x.rows, op.x.cols);
  Packed<Half> xs[kPatchRows], gates[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    xs[i] = LoadIf(patch.Inside(i), At<Half>(op.x, patch.row + i, patch.col));
    gates[i] = LoadIf(patch.Inside(i), At<Half>(op.gates, patch.row + i, patch.col));
  }
  WritePatch<kOutput>(patch, op.out, [&](int i) {
    const Floats x = xs[i].Unpack(), gate = gates[i].Unpack();
    return EachOf([&](int j) { return x[j] * Sigmoid<kSilu>(gate[j]); });
  });
}

void SigmoidGate(const Launch& launch, const ops::SigmoidGate& op) {
  ForEachLaunch(launch, op.out, [&](auto output) {
    Enqueue(launch, SigmoidKernel<decltype(output)::value>,
            {TilesOver(op.x.rows, op.x.cols), kThreads}, op);
  });
}

template <typename Half>
__global__ void __launch_bounds__(kThreads)
    SigmoidBackwardKernel(const __grid_constant__ ops::SigmoidGateBackward op) {
  AwaitPreviousKernel();
  const int64_t at = ThreadInGrid() * kVector;
  if (at >= op.x.size()) return;
  const Floats x = Load(op.x.as<Half>() + at).Unpack();
  const Floats gate = Load(op.gates.as<Half>() + at).Unpack();
  const Floats d_out = Load(op.d_out.as<Half>() + at).Unpack();
  const Floats sigmoid = EachOf([&](int j) { return Sigmoid<kSilu>(gate[j]); });
  const Floats d_x = EachOf([&](int j) { return d_out[j] * sigmoid[j]; });
  Store(op.d_x.as<Half>() + at, d_x);
  Store(op.d_gates.as<Half>() + at,
        EachOf([&](int j) { return d_x[j] * x[j] * (1 - sigmoid[j]); }));
}

void SigmoidGateBackward(const Launch& launch, const ops::SigmoidGateBackward& op) {
  WithHalf(op.x, [&]<typename Half>(Half) {
    Enqueue(launch, SigmoidBackwardKernel<Half>, {BlocksFor(op.x.size() / kVector), kThreads}, op);
  });
}

// So many lanes take a head of a gated norm. Smaller heads leave some idle.
constexpr int kHeadLanes = kLargestDeltaHead / kVector;
constexpr int kBlockHeads = kThreads / kHeadLanes;

// This thread's eight values of the head with a given number, counted along the rows.
struct HeadPart {
  __device__ HeadPart(const Tensor& x, const Tensor& weight, int64_t head)
      : width(weight.size()),
        col(threadIdx.x % kHeadLanes * kVector),
        at(head * width + col),
        live(col < width && at < x.size()) {}

  template <typename Half>
  __device__ Floats Of(const Tensor& tensor) const {
    return LoadIf(live, tensor.as<Half>() + at).Unpack();
  }
  __device__ Floats OfWeight(const Tensor& weight) const {
    return LoadIf(live, weight.as<float>() + col).Unpack();
  }

  // Over the head. Every lane of the warp must call it.
  __device__ float MeanProduct(const Floats& a, const Floats& b) const {
    float sum = Dot(a, b);
#pragma unroll
    for (int distance = 1; distance < kHeadLanes; distance *= 2)
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    return sum / width;
  }

  int width, col;
  int64_t at;
  bool live;
};

// Blocks walk through the heads, so that few of them record a scale or write partial sums.
template <typename Visit>
__device__ void ForEachHead(const Tensor& x, const Tensor& weight, Visit visit) {
  for (int64_t first = blockIdx.x * kBlockHeads; first * weight.size() < x.size();
       first += gridDim.x * kBlockHeads) {
    visit(HeadPart(x, weight, first + threadIdx.x / kHeadLanes));
  }
}

int BlocksForHeads(const Tensor& x, const Tensor& weight) {
  return std::min<int64_t>(kMostPartials, DivideUp(x.size() / weight.size(), kBlockHeads));
}

template <Output kOutput>
__global__ void __launch_bounds__(kThreads) NormKernel(const __grid_constant__ ops::GatedNorm op) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  OperandWriter<kOutput> writer(op.out);
  ForEachHead(op.x, op.weight, [&](const HeadPart& part) {
    const Floats x = part.Of<Half>(op.x), gate = part.Of<Half>(op.gates);
    const Floats weight = part.OfWeight(op.weight);
    const float inverse = rsqrtf(part.MeanProduct(x, x) + op.epsilon);
    const Floats normed = EachOf([&](int j) { return part.live ? x[j] * inverse * weight[j] : 0; });
    writer.Put(part.live, 0, part.at, Gated<kSilu>(gate, normed));
  });
  writer.Record();
}

void GatedNorm(const Launch& launch, const ops::GatedNorm& op) {
  ForEachLaunch(launch, op.out, [&](auto output) {
    Enqueue(launch, NormKernel<decltype(output)::value>,
            {BlocksForHeads(op.x, op.weight), kThreads}, op);
  });
  Transpose(launch, op.out);
}

template <typename Half>
__global__ void __launch_bounds__(kThreads)
    NormBackwardKernel(const __grid_constant__ ops::GatedNormBackward op, float* partials) {
  AwaitPreviousKernel();
  Floats d_weight = {};
  ForEachHead(op.x, op.weight, [&](const HeadPart& part) {
    const Floats x = part.Of<Half>(op.x), gate = part.Of<Half>(op.gates);
    const Floats d_out = part.Of<Half>(op.d_out), weight = part.OfWeight(op.weight);
    const float inverse = rsqrtf(part.MeanProduct(x, x) + op.epsilon);
    const Floats unit = EachOf([&](int j) { return x[j] * inverse; });
    const auto glu =
        GluGradients::Of<kSilu>(gate, EachOf([&](int j) { return unit[j] * weight[j]; }), d_out);
    const Floats d_unit = EachOf([&](int j) { return glu.d_up[j] * weight[j]; });
    const float along = part.MeanProduct(d_unit, unit);
    if (!part.live) return;
    d_weight = EachOf([&](int j) { return d_weight[j] + glu.d_up[j] * unit[j]; });
    Store(op.d_gates.as<Half>() + part.at, glu.d_gate);
    Store(op.d_x.as<Half>() + part.at,
          EachOf([&](int j) { return inverse * (d_unit[j] - unit[j] * along); }));
  });

  __shared__ alignas(16) float heads[kBlockHeads][kLargestDeltaHead];
  Store(&heads[threadIdx.x / kHeadLanes][threadIdx.x % kHeadLanes * kVector], d_weight);
  __syncthreads();
  if (threadIdx.x >= op.weight.size()) return;
  float sum = 0;
  for (const auto& head : heads) sum += head[threadIdx.x];
  partials[blockIdx.x * op.weight.size() + threadIdx.x] = sum;
}

void GatedNormBackward(const Launch& launch, const ops::GatedNormBackward& op) {
  const int blocks = BlocksForHeads(op.x, op.weight);
  WithHalf(op.x, [&]<typename Half>(Half) {
    Enqueue(launch, NormBackwardKernel<Half>, {blocks, kThreads}, op,
            static_cast<float*>(launch.scratch));
  });
  StorePartialSums(launch, blocks, op.d_weight);
}

// Copies from `joint` for SplitGates, and to it for JoinGates.
template <typename Op>
__global__ void __launch_bounds__(kThreads) CopyGatesKernel(const __grid_constant__ Op op) {
  AwaitPreviousKernel();
  const int64_t at = ThreadInGrid() * kVector;
  if (at >= op.joint.size()) return;
  const int64_t row = at / op.joint.cols;
  const int col = at % op.joint.cols;
  const int run = col / op.head_dim;
  const int in_queries = run / 2 * op.head_dim + col % op.head_dim;
  Bf16* joint = At<Bf16>(op.joint, row, col);
  Bf16* apart = col >= 2 * op.gates.cols ? At<Bf16>(op.qkv, row, col - op.gates.cols)
                                         : At<Bf16>(run % 2 ? op.gates : op.qkv, row, in_queries);
  std::is_same_v<Op, ops::SplitGates> ? Store(apart, Load(joint)) : Store(joint, Load(apart));
}

template <typename Op>
void CopyGates(const Launch& launch, const Op& op) {
  Enqueue(launch, CopyGatesKernel<Op>, {BlocksFor(op.joint.size() / kVector), kThreads}, op);
}

const bool kRegistered =
    Kernels::Register(SigmoidGate, SigmoidGateBackward, GatedNorm, GatedNormBackward,
                      CopyGates<ops::SplitGates>, CopyGates<ops::JoinGates>);

}  // namespace
}  // namespace octet::cuda
