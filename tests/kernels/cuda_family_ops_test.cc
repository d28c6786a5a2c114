// The CUDA ops that the Llama layout does not use, each against its CPU twin.

#include <array>

#include "tests/kernels/cuda_ops.h"

namespace octet::testing {
namespace {

using enum DType;

TEST_F(CudaOps, AddRowsNoiseAndBias) {
  ExpectTwins([](Side& side) {
    const Tensor rows = side.Normal(kBF16, 7, 328);
    side.ops.AddRows(side.Normal(kBF16, 101, 328), side.Indices({4, 100, 4, 0, -1, 9, -1}), rows);
    side.Expect("rows", rows);

    const Tensor noisy = side.Normal(kBF16, 5, 328);
    const std::array<RowNoise, 3> noise = {{{1, 0.5F}, {~uint64_t{0}, 3}, {7, 0}}};
    side.ops.AddNoise(side.Copy(noise)->data(), noisy.FirstRows(3));
    side.Expect("noise", noisy);

    const Tensor biased = side.Normal(kBF16, 37, 328);
    for (const int64_t tokens : {0, 35})
      side.ops.AddBias(side.Normal(kF32, 1, 328), biased.FirstRows(tokens));
    side.Expect("bias", biased);
  });
}

TEST_F(CudaOps, BiasGradient) {
  ExpectTwins([](Side& side) {
    side.Prepare({.rows = 301, .samples = 1, .sample_length = 1, .hidden_size = 584});
    for (const auto& [rows, cols] : {std::pair(1, 8), std::pair(301, 584)}) {
      for (const bool accumulate : {false, true}) {
        const GradientSink d_bias = VectorSink(side, cols, accumulate);
        side.ops.BiasGradient(side.Normal(kBF16, rows, cols), d_bias);
        side.Expect("d_bias", d_bias.tensor);
      }
    }
  });
}

TEST_F(CudaOps, LayerNorm) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    for (const int64_t cols : {16, 1552}) {
      const LayerNormArgs args = {
          {side.Normal(kBF16, 144, cols, 3, 2), side.Normal(kF32, 1, cols, 0.3F, 1), 1e-5F,
           side.Blank(kF32, 144, 1), make(144, cols)},
          side.Normal(kF32, 1, cols),
          133};
      side.ops.LayerNorm(args);
      side.Expect("out", args.norm.out);
      side.Expect("inverse_rms", args.norm.inverse_rms);
    }
  });
}

TEST_F(CudaOps, LayerNormBackward) {
  for (const auto& size : {std::pair(1, 8), std::pair(2701, 584), std::pair(301, 8192)}) {
    for (const bool accumulate : {false, true}) {
      ExpectTwins([&](Side& side) {
        const auto [rows, cols] = size;
        side.Prepare({.rows = rows, .samples = 1, .sample_length = 1, .hidden_size = cols});
        const Tensor d_out = side.Normal(kBF16, rows, cols, 1, 0.1F);
        const LayerNormBackwardArgs args = {
            {d_out,
             side.Normal(kBF16, rows, cols, 1, 2),
             side.Normal(kF32, 1, cols, 0.3F, 1),
             side.Normal(kF32, rows, 1, 0.1F, 1),
             {accumulate ? side.Normal(kBF16, rows, cols) : d_out, accumulate},
             VectorSink(side, cols, accumulate)},
            VectorSink(side, cols, accumulate)};
        side.ops.LayerNormBackward(args);
        side.Expect("d_x", args.norm.d_x.tensor);
        side.Expect("d_weight", args.norm.d_weight.tensor);
        side.Expect("d_bias", args.d_bias.tensor);
      });
    }
  }
}

TEST_F(CudaOps, NormedRopeForwardAndBackward) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    // The last has more heads than one turn of backward's blocks covers.
    for (const AttentionShape& shape : {AttentionShape{3, 1, 16}, AttentionShape{2, 2, 96},
                                        AttentionShape{4, 1, 128}, AttentionShape{121, 11, 16}}) {
      const int64_t head = shape.head_dim;
      side.Prepare({144, 3, 101, 0, shape});
      const NormedRopeArgs forward = {
          {shape, MakePacking(side, {101, 2, 30}, 144), side.Normal(kF32, 101, head)},
          side.Normal(kBF16, 144, shape.qkv_width(), 2),
          side.Normal(kF32, 1, head, 0.3F, 1),
          side.Normal(kF32, 1, head, 0.3F, 1),
          1e-2F,
          NormalQkv(side, shape, 144)};
      side.ops.NormedRope(forward);
      ExpectQkv(side, forward.rotated, 144, 1e-5);

      const NormedRopeBackwardArgs backward = {
          forward, NormalQkv(side, shape, 144), make(144, shape.qkv_width()),
          VectorSink(side, head, false), VectorSink(side, head, true)};
      side.ops.NormedRopeBackward(backward);
      side.Expect("d_qkv", backward.d_qkv);
      side.Expect("d_query_weight", backward.d_query_weight.tensor);
      side.Expect("d_key_weight", backward.d_key_weight.tensor);
    }
  });
}

TEST_F(CudaOps, GeluForwardAndBackward) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    side.Prepare({.rows = 272, .samples = 1, .sample_length = 1, .intermediate_size = 208});
    GeluArgs forward = {side.Normal(kBF16, 272, 208, 1.5F), side.Normal(kF32, 1, 208, 0.5F), 261,
                        make(272, 208)};
    side.ops.Gelu(forward);
    side.Expect("out", forward.out);

    forward.out = IsFp8(forward.out.dtype()) ? side.BlankOperand(kE4M3, 272, 208, 20) : Operand{};
    forward.out.values = {};
    const GeluBackwardArgs args = {forward, side.Normal(kBF16, 272, 208), make(272, 208),
                                   VectorSink(side, 208, true)};
    side.ops.GeluBackward(args);
    side.Expect("d_up", args.d_up);
    side.Expect("d_bias", args.d_bias.tensor);
    if (forward.out) side.Expect("out again", forward.out);
  });
}

}  // namespace
}  // namespace octet::testing
