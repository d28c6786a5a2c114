#include "kernels/cuda/vector.cuh"

namespace octet::cuda {
namespace {

template <typename T>
__global__ void FillNormalKernel(T* values, int64_t count, float deviation, uint64_t key) {
  const int64_t position = ThreadInGrid();
  if (position < count) values[position] = deviation * RandomNormal(key, position);
}

template <typename Weight, typename Gradient, typename Moment>
__global__ void __launch_bounds__(kThreads) AdamWKernel(const __grid_constant__ AdamWArgs args) {
  const int64_t begin = ThreadInGrid() * kVector;
  const int64_t count = args.weight.size() - begin;
  const Gradient* gradients = args.gradient.as<Gradient>() + begin;
  Weight* weights = args.weight.as<Weight>() + begin;
  Moment* firsts = args.first_moment.as<Moment>() + begin;
  Moment* seconds = args.second_moment.as<Moment>() + begin;

  if (count < kVector) {
    for (int j = 0; j < count; ++j) {
      float weight = weights[j], first = firsts[j], second = seconds[j];
      AdamWUpdate(args, begin + j, gradients[j], weight, first, second);
      weights[j] = weight;
      firsts[j] = first;
      seconds[j] = second;
    }
    return;
  }
  const Floats gradient = Load(gradients).Unpack();
  Floats weight = Load(weights).Unpack();
  Floats first = Load(firsts).Unpack();
  Floats second = Load(seconds).Unpack();
#pragma unroll
  for (int j = 0; j < kVector; ++j) {
    AdamWUpdate(args, begin + j, gradient[j], weight[j], first[j], second[j]);
  }
  Store(weights, weight);
  Store(firsts, first);
  Store(seconds, second);
}

}  // namespace

void FillNormal(const Launch& launch, const Tensor& tensor, float deviation, uint64_t key) {
  WithType(tensor, [&]<typename T>(T) {
    FillNormalKernel<<<BlocksFor(tensor.size()), kThreads, 0, launch.stream>>>(
        tensor.as<T>(), tensor.size(), deviation, key);
  });
}

void AdamW(const Launch& launch, const AdamWArgs& args) {
  const unsigned blocks = BlocksFor(DivideUp(args.weight.size(), kVector));
  WithType(args.weight, [&]<typename Weight>(Weight) {
    WithType(args.gradient, [&]<typename Gradient>(Gradient) {
      WithType(args.first_moment, [&]<typename Moment>(Moment) {
        AdamWKernel<Weight, Gradient, Moment><<<blocks, kThreads, 0, launch.stream>>>(args);
      });
    });
  });
}

}  // namespace octet::cuda
