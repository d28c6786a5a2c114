// Every CUDA op against its CPU twin, which the golden tests hold to transformers. The sizes end
// inside a tile, a warp or a vector wherever the op allows it.

#include "tests/kernels/cuda_ops.h"

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/linear.h"

namespace octet::testing {
namespace {

using enum DType;

TEST_F(CudaOps, FillNormalAndZero) {
  ExpectTwins([](Side& side) {
    for (const DType dtype : {kF32, kBF16}) {
      const Tensor tensor = side.Blank(dtype, 7, 1001);
      side.ops.FillNormal(tensor, 0.02F, 99);
      side.ops.Zero(tensor.Rows(3, 1));
      side.Expect(NameOf(dtype), tensor);
    }
  });
}

TEST_F(CudaOps, GatherRowsAndEmbeddingBackward) {
  ExpectTwins([](Side& side) {
    const Tensor tokens = side.Indices({4, 100, 4, 0, 4, 100, -1});
    const Tensor out = side.Blank(kBF16, 7, 328);
    side.ops.GatherRows(side.Normal(kBF16, 101, 328), tokens, out);
    side.Expect("gathered", out, 0);
    for (const DType dtype : {kF32, kBF16}) {
      const Tensor table = side.Normal(dtype, 101, 328);
      side.ops.EmbeddingBackward({side.Normal(kBF16, 7, 328), tokens,
                                  side.Indices({3, 0, 2, 4, 1, 5}), side.Indices({0, 1, 4, 6}),
                                  table});
      side.Expect(NameOf(dtype), table);
    }
  });
}

TEST_F(CudaOps, CastAndTranspose) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    for (const DType source : {kF32, kBF16, kF16}) {
      for (const auto& [rows, cols] : {std::pair(16, 16), std::pair(272, 208)}) {
        const Operand out = make(rows, cols);
        side.ops.Cast(side.Normal(source, rows, cols), out);
        side.Expect(NameOf(source), out);
        if (!out.transposed) continue;
        const Tensor back = side.Blank(out.dtype(), rows, cols);
        side.ops.TransposeFp8(out.transposed, back);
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
      side.ops.Cast(side.From(kBF16, 144, values), out);
      EXPECT_FALSE(std::isfinite(side.Fetch(out.scale).amax));
      side.ExpectNumber("scale", side.Fetch(out.scale).scale);
    }
  });
}

TEST_F(CudaOps, ProductsOfALinearLayer) {
  for (const auto& formats :
       {std::pair(kBF16, kBF16), std::pair(kE4M3, kE4M3), std::pair(kE4M3, kE5M2)}) {
    SCOPED_TRACE(NameOf(formats.second));
    ExpectTwins([&](Side& side) {
      side.Prepare({.rows = 144, .samples = 1, .sample_length = 1});
      const auto operand = [&](DType dtype, int64_t rows, int64_t cols) {
        return ToOperand(side.ops, side.Normal(kBF16, rows, cols),
                         side.BlankOperand(dtype, rows, cols, 16));
      };
      const Operand x = operand(formats.first, 144, 208);
      const Operand weight = operand(formats.first, 336, 208);
      const Operand d_out = operand(formats.second, 144, 336);
      // Hopper's FP8 tensor cores keep about 14 bits of a partial sum.
      const double slack = IsFp8(formats.first) ? 3e-3 : 1e-5;
      for (const Tensor& addend : {Tensor{}, side.Normal(kBF16, 144, 336, 10)}) {
        const Tensor out = side.Blank(kBF16, 144, 336);
        Linear(side.ops, x, weight, out, addend);
        side.Expect("out", out, slack);
      }
      const Tensor d_x = side.Blank(kBF16, 144, 208);
      LinearInputGradient(side.ops, d_out, weight, d_x);
      side.Expect("d_x", d_x, slack);
      // cuBLASLt may round a product before it adds it in place, so these sums do not cancel.
      for (const DType dtype : {kF32, kBF16}) {
        for (const GradientSink& sink :
             {GradientSink{side.Blank(dtype, 336, 208), false},
              GradientSink{side.Normal(dtype, 336, 208, 10, 100), true}}) {
          LinearWeightGradient(side.ops, d_out, x, sink);
          side.Expect("d_weight", sink.tensor, slack);
        }
      }
    });
  }
}

TEST_F(CudaOps, AProductThatIsLargeEnoughToBeTimedGivesItsResultOnce) {
  ExpectTwins([](Side& side) {
    side.Prepare({.rows = 1, .samples = 1, .sample_length = 1});
    const Tensor x = side.Normal(kBF16, 2176, 2304);
    const Tensor d_weight = side.Blank(kF32, 2304, 2304);
    LinearWeightGradient(side.ops, {x}, {x}, {d_weight, false});
    LinearWeightGradient(side.ops, {x.FirstRows(2160)}, {x.Rows(16, 2160)}, {d_weight, true});
    side.Expect("d_weight", d_weight, 1e-3);
  });
}

TEST_F(CudaOps, RmsNorm) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    for (const int64_t cols : {16, 1552}) {
      const RmsNormArgs args = {side.Normal(kBF16, 144, cols, 3),
                                side.Normal(kF32, 1, cols, 0.3F, 1), 1e-5F,
                                side.Blank(kF32, 144, 1), make(144, cols)};
      side.ops.RmsNorm(args);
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
        side.Prepare({.rows = rows, .samples = 1, .sample_length = 1, .hidden_size = cols});
        const Tensor d_out = side.Normal(kBF16, rows, cols);
        const RmsNormBackwardArgs args = {
            d_out,
            side.Normal(kBF16, rows, cols),
            side.Normal(kF32, 1, cols, 0.3F, 1),
            side.Normal(kF32, rows, 1, 0.1F, 1),
            {accumulate ? side.Normal(kBF16, rows, cols) : d_out, accumulate},
            {accumulate ? side.Normal(kF32, 1, cols) : side.Blank(kF32, 1, cols), accumulate}};
        side.ops.RmsNormBackward(args);
        side.Expect("d_x", args.d_x.tensor);
        side.Expect("d_weight", args.d_weight.tensor);
      });
    }
  }
}

TEST_F(CudaOps, RopeForwardAndBackward) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    for (const AttentionShape& shape : {AttentionShape{3, 1, 16}, AttentionShape{2, 2, 96}}) {
      side.Prepare({144, 3, 101, 0, shape});
      const Rotation rotation = {shape, MakePacking(side, {101, 2, 30}, 144),
                                 side.Normal(kF32, 101, shape.head_dim)};
      const int64_t width = shape.qkv_width();
      const bool biased = shape.head_dim == 16;
      const RopeArgs forward = {rotation, side.Normal(kBF16, 144, width),
                                biased ? side.Normal(kF32, 1, width) : Tensor{},
                                NormalQkv(side, shape, 144)};
      side.ops.Rope(forward);
      ExpectQkv(side, forward.rotated, 144, 1e-5);

      const RopeBackwardArgs backward = {
          rotation, NormalQkv(side, shape, 144), make(144, width), {forward.bias, true}};
      side.ops.RopeBackward(backward);
      side.Expect("d_qkv", backward.d_qkv);
      if (biased) side.Expect("d_bias", backward.d_bias.tensor);
    }
  });
}

TEST_F(CudaOps, SwiGluForwardAndBackward) {
  ExpectTwinsForEachOutput([](Side& side, auto make) {
    const Tensor gate_up = side.Normal(kBF16, 272, 2 * 208, 2);
    const Operand out = make(272, 208);
    side.ops.SwiGlu(gate_up, out);
    side.Expect("out", out);

    SwiGluBackwardArgs args = {side.Normal(kBF16, 272, 208), gate_up, make(272, 2 * 208)};
    args.out = side.BlankOperand(IsFp8(out.dtype()) ? kE4M3 : kBF16, 272, 208, 20);
    if (IsFp8(out.dtype())) args.out.values = {};
    side.ops.SwiGluBackward(args);
    side.Expect("d_gate_up", args.d_gate_up);
    side.Expect("out again", args.out);
  });
}

TEST_F(CudaOps, CrossEntropy) {
  for (const int32_t vocabulary : {3, 32001, 151936}) {
    for (const bool write_gradient : {false, true}) {
      ExpectTwins([&](Side& side) {
        const CrossEntropyArgs args = {side.Normal(kBF16, 5, RoundUp(vocabulary, 128), 4, -50),
                                       vocabulary, side.Indices({0, vocabulary - 1, -1, 1, 2}),
                                       side.Blank(kF32, 5, 1), write_gradient};
        side.ops.CrossEntropy(args);
        side.Expect("losses", args.losses);
        side.Expect("logits", args.logits);
      });
    }
  }
}

TEST_F(CudaOps, Sums) {
  ExpectTwins([](Side& side) {
    side.Prepare({.rows = 1, .samples = 1, .sample_length = 1, .hidden_size = 8});
    for (const int64_t count : {1, 1003, 2'200'001}) {
      for (const Summand summand : {Summand::kValues, Summand::kSquares}) {
        double* total = side.Copy(10.0);
        for (const DType dtype : {kF32, kBF16}) {
          side.ops.AddSum(side.Normal(dtype, 1, count, 1, 1), summand, total);
        }
        side.ExpectNumber("total", side.Fetch(total), 1e-6);
      }
    }
  });
}

TEST_F(CudaOps, AdamWInEveryStorageFormat) {
  for (int formats = 0; formats < 8; ++formats) {
    ExpectTwins([&](Side& side) {
      const auto dtype = [&](int bit) { return (formats >> bit & 1) != 0 ? kBF16 : kF32; };
      const AdamWArgs args = {.weight = side.Normal(dtype(0), 3, 1001),
                              .gradient = side.Normal(dtype(1), 3, 1001),
                              .first_moment = side.Normal(dtype(2), 3, 1001),
                              .second_moment = side.Normal(dtype(2), 3, 1001, 0.1F, 1),
                              .gradient_scale = 0.7F,
                              .learning_rate = 0.1F,
                              .first_rate = 0.1F,
                              .second_rate = 0.05F,
                              .first_correction = 2,
                              .second_correction = 3,
                              .epsilon = 0.01F,
                              .weight_decay = 0.2F,
                              .rounding_key = 5};
      side.ops.AdamW(args);
      side.Expect("weight", args.weight);
      side.Expect("first", args.first_moment);
      side.Expect("second", args.second_moment);
    });
  }
}

TEST_F(CudaOps, AdamWAndSumsInFormatsWithScales) {
  for (const auto& formats :
       {std::array{kF16, kF32, kF32}, {kF16, kE4M3, kF16}, {kBF16, kSquare8, kFourth8}}) {
    SCOPED_TRACE(NameOf(formats[1]));
    ExpectTwins([&](Side& side) {
      side.Prepare({.rows = 1, .samples = 1, .sample_length = 1, .hidden_size = 8});
      constexpr int64_t kCount = 9 * kBlockValues + 24;
      const auto stored = [&](DType dtype, float deviation, float mean) {
        Tensor tensor = side.Blank(dtype, 1, kCount);
        if (dtype != kF32) tensor.scales = side.Blank(kF32, 1, 10).as<float>();
        side.ops.AddStored({side.Normal(kBF16, 1, kCount, deviation, mean), tensor, false, 3});
        return tensor;
      };
      const AdamWArgs args = {side.Normal(formats[0], 1, kCount),
                              stored(kE4M3, 1, 0),
                              stored(formats[1], 1, 0),
                              stored(formats[2], 0.1F, 1),
                              0.7F,
                              0.1F,
                              0.1F,
                              0.05F,
                              2,
                              3,
                              0.01F,
                              0.2F,
                              5};
      side.ops.AddStored({side.Normal(kF32, 1, kCount), args.gradient, true, 4});
      side.Expect("sum", args.gradient);
      double* total = side.Copy(0.0);
      side.ops.AddSum(args.gradient, Summand::kSquares, total);
      side.ExpectNumber("squares", side.Fetch(total));
      side.ops.AdamW(args);
      side.Expect("weight", args.weight);
      side.Expect("first", args.first_moment);
      side.Expect("second", args.second_moment);
    });
  }
}

void ExpectAttentionTwins(const AttentionShape& shape, const std::vector<int32_t>& lengths,
                          bool padded) {
  ExpectTwins(
      [&](Side& side) {
        constexpr int64_t kRows = 512;
        side.Prepare({640, 40, 201, 0, shape});
        const AttentionArgs args = {
            shape, MakePacking(side, lengths, kRows), NormalQkv(side, shape, kRows),
            side.Blank(kBF16, kRows, shape.query_width()), side.Blank(kF32, kRows, shape.heads)};
        const Qkv d_qkv = {side.Blank(kBF16, kRows, shape.query_width()),
                           side.Blank(kBF16, kRows, shape.kv_width()),
                           side.Blank(kBF16, kRows, shape.kv_width())};
        side.ops.Attention(args);
        side.ops.AttentionBackward(args, side.Normal(kBF16, kRows, shape.query_width()), d_qkv);
        // cuDNN rounds the weights and their gradients to BF16 before it sums them. At the start
        // of a sample single terms are up to some 20 times the root mean square: 20 x 2^-8.
        constexpr double kSlack = 0.08;
        const int64_t tokens = args.packing.tokens;
        side.Expect("out", args.out, kSlack);
        side.Expect("log_sum_exp", args.log_sum_exp.FirstRows(tokens), 1e-4);
        ExpectQkv(side, d_qkv, tokens, kSlack);
      },
      padded);
}

TEST_F(CudaOps, AttentionOverPackedSamples) {
  ExpectAttentionTwins({6, 2, 128}, {201, 2, 129, 37, 64}, false);
}

TEST_F(CudaOps, AttentionOverManySamplesWithSmallHeads) {
  ExpectAttentionTwins({2, 2, 16}, std::vector<int32_t>(32, 16), false);
}

TEST_F(CudaOps, AttentionInAWindow) {
  ExpectAttentionTwins({3, 1, 64, 50}, {49, 201, 51, 130}, false);
}

TEST_F(CudaOps, AttentionOnThePathOfOlderCards) {
  ExpectAttentionTwins({4, 2, 96, 70}, {201, 2, 129, 37, 64}, true);
}

}  // namespace
}  // namespace octet::testing
