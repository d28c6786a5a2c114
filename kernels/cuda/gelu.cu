#include "kernels/cuda/operand_writer.cuh"
#include "kernels/cuda/tile.cuh"
#include "kernels/ops/gelu.h"

namespace octet::cuda {
namespace {

// GELU is x times the gate.
struct Gated {
  float gate, slope;
};

// The exact form is by formula 26.2.17 of Abramowitz and Stegun, which errs by under 1e-7. With
// erfcf, these kernels would wait for arithmetic and not for memory.
template <bool kExact>
__device__ Gated GateOf(float x) {
  if constexpr (!kExact) {
    const float gate = __fdividef(1, 1 + __expf(-ops::GeluLogit(x)));
    return {gate, ops::GeluSlope(x, gate)};
  }
  const float density = 0.39894228F * FastExp2(-0.72134752F * x * x);
  const float t = FastInverse(1 + 0.2316419F * fabsf(x));
  const float series =
      0.31938153F + t * (-0.35656378F + t * (1.7814779F + t * (-1.821256F + t * 1.3302744F)));
  const float tail = density * t * series;
  const float gate = x < 0 ? tail : 1 - tail;
  return {gate, gate + x * density};
}

// A patch of the projection plus its bias, and zero in padding rows and outside the matrix.
template <typename Half>
struct Input {
  __device__ Input(const Patch& patch, const ops::Gelu& args)
      : bias(LoadIf(args.input_bias && patch.col < patch.cols,
                    args.input_bias.as<float>() + patch.col)
                 .Unpack()) {
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
      live[i] = patch.Inside(i) && patch.row + i < args.tokens;
      up[i] = LoadIf(live[i], At<Half>(args.up, patch.row + i, patch.col));
    }
  }

  __device__ Floats Row(int i) const {
    Floats values = up[i].Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] += live[i] ? bias[j] : 0;
    return values;
  }

  Floats bias;
  bool live[kPatchRows];
  Packed<Half> up[kPatchRows];
};

template <Output kOutput, bool kExact>
__global__ void __launch_bounds__(kThreads) ForwardKernel(const __grid_constant__ ops::Gelu args) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  const Patch patch(args.up.rows, args.up.cols);
  const Input<Half> in(patch, args);
  OperandWriter<kOutput> writer(args.out);
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    Floats values = in.Row(i);
#pragma unroll
    for (int j = 0; j < kVector; ++j) values[j] *= GateOf<kExact>(values[j]).gate;
    writer.Put(patch.Inside(i), patch.row + i, patch.col, values);
  }
  writer.Record();
}

// One read gives both layouts of the gradient, its column sums, and the transposed forward result.
template <Output kOutput, bool kExact>
__global__ void __launch_bounds__(kThreads, 2)
    BackwardKernel(const __grid_constant__ ops::GeluBackward args, float* partials) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  const Patch patch(args.d_out.rows, args.d_out.cols);
  const Input<Half> in(patch, args.forward);
  Packed<Half> d_out[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    d_out[i] = LoadIf(in.live[i], At<Half>(args.d_out, patch.row + i, patch.col));
  }

  const bool again = kOutput != Output::kMeasure && args.forward.out;
  OperandWriter<kOutput> writer(args.d_up);
  OperandWriter<IsFp8(kOutput) ? Output::kE4M3 : kOutput> out_writer(again ? args.forward.out
                                                                           : args.d_up);
  uint2 codes[kPatchRows], out_codes[kPatchRows];
  Floats sums = {};
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    Floats out = in.Row(i);
    Floats d_up = d_out[i].Unpack();
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      const auto [gate, slope] = GateOf<kExact>(out[j]);
      d_up[j] *= slope;
      out[j] *= gate;
      sums[j] += d_up[j];
    }
    codes[i] = writer.Put(patch.Inside(i), patch.row + i, patch.col, d_up);
    out_codes[i] = out_writer.Put(again && patch.Inside(i), patch.row + i, patch.col, out);
  }

  __shared__ TransposedTile tiles[2];
  if constexpr (IsFp8(kOutput)) {
    tiles[0].Stage(codes);
    tiles[1].Stage(out_codes);
  }
  writer.Record();
  if constexpr (IsFp8(kOutput)) {
    tiles[0].Flush(patch, args.d_up.transposed);
    tiles[1].Flush(patch, args.forward.out.transposed);
  }
  if constexpr (kOutput != Output::kMeasure) StoreTileSums(patch, sums, partials);
}

void Gelu(const Launch& launch, const ops::Gelu& args) {
  ForEachLaunch(launch, args.out, [&](auto output) {
    constexpr Output kOutput = decltype(output)::value;
    const auto kernel = args.exact ? ForwardKernel<kOutput, true> : ForwardKernel<kOutput, false>;
    Enqueue(launch, kernel, {TilesOver(args.up.rows, args.up.cols), kThreads}, args);
  });
  Transpose(launch, args.out);
}

void GeluBackward(const Launch& launch, const ops::GeluBackward& args) {
  const dim3 tiles = TilesOver(args.d_out.rows, args.d_out.cols);
  ForEachLaunch(launch, args.d_up, [&](auto output) {
    constexpr Output kOutput = decltype(output)::value;
    const auto kernel =
        args.forward.exact ? BackwardKernel<kOutput, true> : BackwardKernel<kOutput, false>;
    Enqueue(launch, kernel, {tiles, kThreads}, args, static_cast<float*>(launch.scratch));
  });
  StorePartialSums(launch, tiles.y, args.d_bias);
}

const bool kRegistered = Kernels::Register(Gelu, GeluBackward);

}  // namespace
}  // namespace octet::cuda
