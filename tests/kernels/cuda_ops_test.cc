// The Llama layout's CUDA ops, each against its CPU twin, which the golden tests hold to
// transformers. The sizes end inside a tile, a warp or a vector wherever the op allows it.

#include "tests/kernels/cuda_ops.h"

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/ops/cast.h"
#include "kernels/ops/cross_entropy.h"
#include "kernels/ops/embedding.h"
#include "kernels/ops/fill.h"
#include "kernels/ops/glu.h"
#include "kernels/ops/rms_norm.h"
#include "kernels/ops/rope.h"
#include "kernels/ops/top_choice.h"

namespace octet::testing {
namespace {

using enum DType;

TEST_F(CudaOps, FillNormalAndZero) {
  ExpectTwins([](Side& side) {
    for (const DType dtype : {kF32, kBF16}) {
      const Tensor tensor = side.Blank(dtype, 7, 1001);
      side.backend.Run(ops::FillNormal{tensor, 0.02F, 99});
      side.backend.Run(ops::Zero{tensor.Rows(3, 1)});
      side.Expect(NameOf(dtype), tensor);
    }
  });
}

TEST_F(CudaOps, GatherRowsAndEmbeddingBackward) {
  ExpectTwins([](Side& side) {
    const Tensor tokens = side.Indices({4, 100, 4, 0, 4, 100, -1});
    const Tensor out = side.Blank(kBF16, 7, 328);
    side.backend.Run(ops::GatherRows{side.Normal(kBF16, 101, 328), tokens, out});
    side.Expect("gathered", out, 0);
    for (const DType dtype : {kF32, kBF16}) {
      const Tensor table = side.Normal(dtype, 101, 328);
      side.backend.Run(
          ops::EmbeddingBackward{side.Normal(kBF16, 7, 328),
                                 tokens,
                                 {side.Indices({3, 0, 2, 4, 1, 5}), side.Indices({0, 1, 4, 6})},
                                 {table, dtype == kF32}});
      side.Expect(NameOf(dtype), table);
    }
  });
}

TEST_F(CudaOps, EmbeddingBackwardOfFewLongGroups) {
  ExpectTwins([](Side& side) {
    constexpr int kRows = 2100;
    std::vector<int32_t> rows(kRows);
    std::iota(rows.begin(), rows.end(), 0);
    std::vector<int32_t> types(kRows, 2);
    types[0] = 0;
    const Tensor table = side.Normal(kF32, 3, 24);
    side.backend.Run(ops::EmbeddingBackward{side.Normal(kBF16, kRows, 24),
                                            side.Indices(types),
                                            {side.Indices(rows), side.Indices({0, 1, kRows})},
                                            {table, true}});
    side.Expect("table", table);
  });
}

TEST_F(CudaOps, CastAndTranspose) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    for (const DType source : {kF32, kBF16, kF16}) {
      for (const auto& [rows, cols] : {std::pair(16, 16), std::pair(272, 208)}) {
        const Operand out = make(rows, cols);
        side.backend.Run(ops::Cast{side.Normal(source, rows, cols), out});
        side.Expect(NameOf(source), out);
        if (!out.transposed) continue;
        const Tensor back = side.Blank(out.dtype(), rows, cols);
        side.backend.Run(ops::TransposeFp8{out.transposed, back});
        side.Expect("transposed twice", back);
      }
    }
  });
}

TEST_F(CudaOps, ValuesThatAreNotFiniteShowInTheAmax) {
  ExpectTwins([](Side& side) {
    for (const float bad : {-INFINITY, NAN}) {
      std::vector<float> values(144 * 80, 1);
      values[9001] = bad;
      const Operand out = side.BlankOperand(kE4M3, 144, 80, 0);
      side.backend.Run(ops::Cast{side.From(kBF16, 144, values), out});
      EXPECT_FALSE(std::isfinite(side.Fetch(out.scale).amax));
      side.ExpectNumber("scale", side.Fetch(out.scale).scale);
    }
  });
}

TEST_F(CudaOps, RmsNorm) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    for (const int64_t cols : {16, 1552}) {
      const ops::RmsNorm args = {side.Normal(kBF16, 144, cols, 3),
                                 side.Normal(kF32, 1, cols, 0.3F, 1),
                                 1e-5F,
                                 side.Blank(kF32, 144, 1),
                                 make(144, cols),
                                 cols == 16 ? 1.0F : 0.0F,
                                 cols == 16 ? Tensor{} : side.Normal(kBF16, 144, cols)};
      side.backend.Run(args);
      side.Expect("out", args.out);
      side.Expect("inverse_rms", args.inverse_rms);
    }
  });
}

TEST_F(CudaOps, RmsNormBackward) {
  for (const auto& size : {std::pair(1, 8), std::pair(2701, 584), std::pair(301, 8192)}) {
    for (const bool accumulate : {false, true}) {
      ExpectTwins([&](Side& side) {
        const auto [rows, cols] = size;
        side.Prepare({.rows = rows, .samples = 1, .sample_length = 1, .norm_width = cols});
        const Tensor d_out = side.Normal(kBF16, rows, cols);
        const ops::RmsNormBackward args = {
            d_out,
            side.Normal(kBF16, rows, cols),
            side.Normal(kF32, 1, cols, 0.3F, 1),
            side.Normal(kF32, rows, 1, 0.1F, 1),
            {accumulate ? side.Normal(kBF16, rows, cols) : d_out, accumulate},
            VectorSink(side, cols, accumulate),
            accumulate ? 0.0F : 1.0F};
        side.backend.Run(args);
        side.Expect("d_x", args.d_x.tensor);
        side.Expect("d_weight", args.d_weight.tensor);
      });
    }
  }
}

TEST_F(CudaOps, RopeForwardAndBackward) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    for (const auto& [shape, turned] : std::vector<std::pair<AttentionShape, int>>{
             {{3, 1, 16}, 16}, {{2, 2, 96}, 96}, {{3, 1, 128}, 96}, {{2, 1, 16}, 0}}) {
      side.Prepare({144, 3, 101, 0, shape.qkv_width()});
      const ops::Rotation rotation = {shape, MakePacking(side, {101, 2, 30}, 144),
                                      turned == 0 ? Tensor{} : side.Normal(kF32, 101, turned)};
      const int64_t width = shape.qkv_width();
      const bool biased = shape.head_dim == 16;
      const ops::Rope forward = {rotation, side.Normal(kBF16, 144, width),
                                 biased ? side.Normal(kF32, 1, width) : Tensor{},
                                 NormalQkv(side, shape, 144)};
      side.backend.Run(forward);
      ExpectQkv(side, forward.rotated, 144, 1e-5);

      const ops::RopeBackward backward = {
          rotation, NormalQkv(side, shape, 144), make(144, width), {forward.input_bias, true}};
      side.backend.Run(backward);
      side.Expect("d_qkv", backward.d_qkv);
      if (biased) side.Expect("d_bias", backward.d_bias.tensor);
    }
  });
}

TEST_F(CudaOps, GluForwardAndBackward) {
  for (const ops::Activation activation : {ops::Activation::kSilu, ops::Activation::kGeluTanh}) {
    ExpectTwinsForEachOutput([&](Side& side, auto make) {
      const Tensor gate_up = side.Normal(kBF16, 272, 2 * 208, 2);
      const Operand out = make(272, 208);
      side.backend.Run(ops::Glu{gate_up, out, activation});
      side.Expect("out", out);

      ops::GluBackward args = {
          side.Normal(kBF16, 272, 208), gate_up, make(272, 2 * 208), {}, activation};
      args.out = side.BlankOperand(IsFp8(out.dtype()) ? kE4M3 : kBF16, 272, 208, 20);
      if (IsFp8(out.dtype())) args.out.values = {};
      side.backend.Run(args);
      side.Expect("d_gate_up", args.d_gate_up);
      side.Expect("out again", args.out);
    });
  }
}

TEST_F(CudaOps, GluWithItsInputSavedInFp8) {
  // With current scaling, and delayed.
  for (const float scale : {0.0F, 20.0F}) {
    ExpectTwins([&](Side& side) {
      const ops::Glu forward = {.gate_up = side.Normal(kBF16, 272, 2 * 208, 1.5),
                                .out = side.BlankOperand(kE4M3, 272, 208, scale),
                                .rounded = BlankCodes(side, 272, 208)};
      side.backend.Run(forward);
      side.Expect("out", forward.out);
      ExpectCodes(side, forward.rounded);

      ops::GluBackward backward = {.d_out = side.Normal(kBF16, 272, 208),
                                   .d_gate_up = side.BlankOperand(kE5M2, 272, 2 * 208, scale),
                                   .out = side.BlankOperand(kE4M3, 272, 208, 20),
                                   .rounded = forward.rounded};
      backward.out.values = {};
      side.backend.Run(backward);
      side.Expect("d_gate_up", backward.d_gate_up);
      side.Expect("out again", backward.out);
    });
  }
}

TEST_F(CudaOps, CrossEntropy) {
  for (const int32_t vocabulary : {3, 32001, 151936}) {
    for (const bool write_gradient : {false, true}) {
      ExpectTwins([&](Side& side) {
        const ops::CrossEntropy args = {side.Normal(kBF16, 5, RoundUp(vocabulary, 128), 4, -50),
                                        vocabulary, side.Indices({0, vocabulary - 1, -1, 1, 2}),
                                        side.Blank(kF32, 5, 1), write_gradient};
        side.backend.Run(args);
        side.Expect("losses", args.losses);
        side.Expect("logits", args.logits);
      });
    }
  }
}

TEST_F(CudaOps, CrossEntropyWithAWeightForEachRow) {
  ExpectTwins([&](Side& side) {
    const ops::CrossEntropy args = {side.Normal(kBF16, 4, 32128, 4),
                                    32001,
                                    side.Indices({0, 32000, -1, 1}),
                                    side.Blank(kF32, 4, 1),
                                    /*write_gradient=*/true,
                                    /*loss_scale=*/2,
                                    side.From(kF32, 4, {0.5, -3, 7, 0})};
    side.backend.Run(args);
    side.Expect("losses", args.losses);
    side.Expect("logits", args.logits);
  });
}

TEST_F(CudaOps, CrossEntropyWritesItsGradientInFp8) {
  for (const DType dtype : {kE4M3, kE5M2}) {
    ExpectTwins([&](Side& side) {
      std::vector<int32_t> labels(16, 1000);
      labels[3] = -1;
      const ops::CrossEntropy args = {.logits = side.Normal(kBF16, 16, 1024, 2),
                                      .vocab_size = 1001,
                                      .labels = side.Indices(labels),
                                      .losses = side.Blank(kF32, 16, 1),
                                      .write_gradient = true,
                                      .loss_scale = 2,
                                      .codes = side.BlankOperand(dtype, 16, 1024, 224)};
      side.backend.Run(args);
      side.Expect("losses", args.losses);
      side.Expect("gradient", args.codes);
    });
  }
}

TEST_F(CudaOps, IsTopChoice) {
  for (const int32_t vocabulary : {3, 32001}) {
    ExpectTwins([&](Side& side) {
      // Each row has its largest value twice, and a larger one in its padding.
      const int64_t cols = RoundUp(vocabulary, 128);
      std::vector<float> values(4 * cols);
      for (int64_t first = 0; first < std::ssize(values); first += cols) {
        values[first + 1] = values[first + vocabulary - 1] = 2;
        values[first + vocabulary] = 3;
      }
      const ops::IsTopChoice args = {side.From(kBF16, 4, values), vocabulary,
                                     side.Indices({1, vocabulary - 1, 0, -1}),
                                     side.Blank(kF32, 4, 1)};
      side.backend.Run(args);
      side.Expect("hits", args.hits);
    });
  }
}

}  // namespace
}  // namespace octet::testing
