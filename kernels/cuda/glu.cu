#include "kernels/cuda/blocks.cuh"
#include "kernels/cuda/glu.cuh"
#include "kernels/cuda/tile.cuh"

namespace octet::cuda {
namespace {

using ops::Activation;
using ops::GateUpCodes;

static_assert(kTileCols == GateUpCodes::kBlock);

__device__ uint2& CodesAt(const GateUpCodes& rounded, int row, int col) {
  return *reinterpret_cast<uint2*>(At<uint8_t>(rounded.codes, row, col));
}

template <typename Half>
struct GateUp {
  __device__ GateUp(const Patch& patch, const Tensor& gate_up) {
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
      const Half* address = At<Half>(gate_up, patch.row + i, patch.col);
      gate[i] = LoadIf(patch.Inside(i), address);
      up[i] = LoadIf(patch.Inside(i), address + patch.cols);
    }
  }

  // BF16 holds each code times its scale exactly.
  __device__ GateUp(const Patch& patch, const GateUpCodes& rounded) {
    uint2 codes[kPatchRows][2] = {};
    float scales[kPatchRows] = {};
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
      if (!patch.Inside(i)) continue;
      codes[i][0] = CodesAt(rounded, patch.row + i, patch.col);
      codes[i][1] = CodesAt(rounded, patch.row + i, patch.cols + patch.col);
      scales[i] = ScaleOf(rounded, patch.row + i, patch.col);
    }
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
      gate[i] = Decode(codes[i][0], scales[i]);
      up[i] = Decode(codes[i][1], scales[i]);
    }
  }

  __device__ static Packed<Half> Decode(uint2 codes, float scale) {
    return Packed<Half>::From(Unscaled(DecodeBytes(DType::kE4M3, codes), scale));
  }

  Packed<Half> gate[kPatchRows];
  Packed<Half> up[kPatchRows];
};

// Writes the codes of the patch's row i. All lanes of the warp call it.
__device__ void Round(const Patch& patch, int i, const Floats& gate, const Floats& up,
                      const GateUpCodes& rounded) {
  float amax = 0;
#pragma unroll
  for (int j = 0; j < kVector; ++j) amax = fmaxf(amax, fmaxf(fabsf(gate[j]), fabsf(up[j])));
  const float scale = GateUpCodes::ScaleFor(WarpMax<kPatchesAcross>(amax));
  if (!patch.Inside(i)) return;
  const auto encode = [&](const Floats& values) {
    return EncodeFp8<DType::kE4M3>(
        EachOf([&](int j) { return values[j] * InverseOfScale(scale); }));
  };
  CodesAt(rounded, patch.row + i, patch.col) = encode(gate);
  CodesAt(rounded, patch.row + i, patch.cols + patch.col) = encode(up);
  if (patch.col % kTileCols == 0) ScaleOf(rounded, patch.row + i, patch.col) = scale;
}

template <Activation kActivation, Output kOutput>
__global__ void __launch_bounds__(kThreads, 4)
    ForwardKernel(const __grid_constant__ ops::Glu args) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  const Patch patch(args.out.rows(), args.out.cols());
  const GateUp<Half> in(patch, args.gate_up);
  OperandWriter<kOutput> writer(args.out);
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    const Floats gate = in.gate[i].Unpack(), up = in.up[i].Unpack();
    if (IsFp8(kOutput) && args.rounded) Round(patch, i, gate, up, args.rounded);
    writer.Put(patch.Inside(i), patch.row + i, patch.col, Gated<kActivation>(gate, up));
  }
  writer.Record();
}

// The largest stream of bytes outside the GEMMs: one read of three matrices gives both layouts
// of both gradients, and the transposed forward result.
template <Activation kActivation, Output kOutput>
__global__ void __launch_bounds__(kThreads, 3)
    BackwardKernel(const __grid_constant__ ops::GluBackward args) {
  AwaitPreviousKernel();
  using Half = HalfOf<kOutput>;
  const Patch patch(args.d_out.rows, args.d_out.cols);
  Packed<Half> d_out[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    d_out[i] = LoadIf(patch.Inside(i), At<Half>(args.d_out, patch.row + i, patch.col));
  }
  const GateUp<Half> in = !IsHalf(kOutput) && args.rounded ? GateUp<Half>(patch, args.rounded)
                                                           : GateUp<Half>(patch, args.gate_up);

  const bool again = kOutput != Output::kMeasure && args.out;
  OperandWriter<kOutput> writer(args.d_gate_up);
  OperandWriter<IsFp8(kOutput) ? Output::kE4M3 : kOutput> out_writer(again ? args.out
                                                                           : args.d_gate_up);
  uint2 gate_codes[kPatchRows], up_codes[kPatchRows], out_codes[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i) {
    const auto [d_gate, d_up, out] =
        GluGradients::Of<kActivation>(in.gate[i].Unpack(), in.up[i].Unpack(), d_out[i].Unpack());
    const int row = patch.row + i;
    gate_codes[i] = writer.Put(patch.Inside(i), row, patch.col, d_gate);
    up_codes[i] = writer.Put(patch.Inside(i), row, patch.cols + patch.col, d_up);
    out_codes[i] = out_writer.Put(again && patch.Inside(i), row, patch.col, out);
  }

  __shared__ TransposedTile tiles[3];
  if constexpr (IsFp8(kOutput)) {
    tiles[0].Stage(gate_codes);
    tiles[1].Stage(up_codes);
    tiles[2].Stage(out_codes);
  }
  writer.Record();
  if constexpr (IsFp8(kOutput)) {
    tiles[0].Flush(patch, args.d_gate_up.transposed);
    tiles[1].Flush(patch, args.d_gate_up.transposed, patch.cols);
    tiles[2].Flush(patch, args.out.transposed);
  }
}

// Calls run(activation, output), each as a std::integral_constant, for each launch.
template <typename Run>
void ForEachLaunchOf(const Launch& launch, Activation activation, const Operand& operand, Run run) {
  ForEachLaunch(launch, operand, [&](auto output) {
    WithActivation(activation, [&](auto kind) { run(kind, output); });
  });
}

void Forward(const Launch& launch, const ops::Glu& op) {
  const dim3 tiles = TilesOver(op.out.rows(), op.out.cols());
  ForEachLaunchOf(launch, op.activation, op.out, [&](auto activation, auto output) {
    Enqueue(launch, ForwardKernel<decltype(activation)::value, decltype(output)::value>,
            {tiles, kThreads}, op);
  });
  Transpose(launch, op.out);
}

void Backward(const Launch& launch, const ops::GluBackward& op) {
  const dim3 tiles = TilesOver(op.d_out.rows, op.d_out.cols);
  ForEachLaunchOf(launch, op.activation, op.d_gate_up, [&](auto activation, auto output) {
    Enqueue(launch, BackwardKernel<decltype(activation)::value, decltype(output)::value>,
            {tiles, kThreads}, op);
  });
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace
}  // namespace octet::cuda
