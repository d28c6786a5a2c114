// GEMMs against their CPU twins.

#include "kernels/device/random.h"
#include "kernels/ops/cast.h"
#include "kernels/ops/linear.h"
#include "tests/kernels/cuda_ops.h"

namespace octet::testing {
namespace {

using enum DType;

TEST_F(CudaOps, GemmsOfALinearLayer) {
  for (const auto& formats :
       {std::pair(kBF16, kBF16), std::pair(kE4M3, kE4M3), std::pair(kE4M3, kE5M2)}) {
    SCOPED_TRACE(NameOf(formats.second));
    ExpectTwins([&](Side& side) {
      side.Prepare({.rows = 144, .samples = 1, .sample_length = 1});
      const auto operand = [&](DType dtype, int64_t rows, int64_t cols) {
        const Operand out = side.BlankOperand(dtype, rows, cols, 16);
        side.backend.Run(ops::Cast{side.Normal(kBF16, rows, cols), out});
        return out;
      };
      const Operand x = operand(formats.first, 144, 208);
      const Operand weight = operand(formats.first, 336, 208);
      const Operand d_out = operand(formats.second, 144, 336);
      // Hopper's FP8 tensor cores keep about 14 bits of a partial sum.
      const double slack = IsFp8(formats.first) ? 3e-3 : 1e-5;
      for (const Tensor& addend : {Tensor{}, side.Normal(kBF16, 144, 336, 10)}) {
        const Tensor out = side.Blank(kBF16, 144, 336);
        side.backend.Run(ops::Linear{x, weight, out, addend});
        side.Expect("out", out, slack);
      }
      const Tensor d_x = side.Blank(kBF16, 144, 208);
      side.backend.Run(ops::LinearInputGradient{d_out, weight, {d_x}});
      side.Expect("d_x", d_x, slack);
      // cuBLASLt may round a GEMM before it adds it in place, so these sums do not cancel.
      for (const DType dtype : {kF32, kBF16}) {
        for (const GradientSink& sink :
             {GradientSink{side.Blank(dtype, 336, 208), false},
              GradientSink{side.Normal(dtype, 336, 208, 10, 100), true}}) {
          side.backend.Run(ops::LinearWeightGradient{d_out, x, sink});
          side.Expect("d_weight", sink.tensor, slack);
        }
      }
    });
  }
}

TEST_F(CudaOps, ALongFp8SumIsAddedInPieces) {
  ExpectTwins([](Side& side) {
    constexpr int64_t kRows = 8192 + 400;
    side.Prepare({.rows = kRows, .samples = 1, .sample_length = 1});
    // Tensor cores add up these exactly.
    const auto signs = [&](DType dtype, int64_t cols) {
      std::vector<float> values(kRows * cols);
      for (size_t i = 0; i < values.size(); ++i) values[i] = RandomBits(cols, i) % 3 - 1.0F;
      const Operand out = side.BlankOperand(dtype, kRows, cols, 4);
      side.backend.Run(ops::Cast{side.From(kBF16, kRows, values), out});
      return out;
    };
    const Tensor d_weight = side.Normal(kBF16, 1808, 1616, 50);
    side.backend.Run(
        ops::LinearWeightGradient{signs(kE5M2, 1808), signs(kE4M3, 1616), {d_weight, true}});
    // The first piece is rounded to BF16, and its sums are up to 5 times the root mean square.
    side.Expect("d_weight", d_weight, 5 * 0x1p-9);
  });
}

TEST_F(CudaOps, AGemmThatIsLargeEnoughToBeTimedGivesItsResultOnce) {
  ExpectTwins([](Side& side) {
    side.Prepare({.rows = 1, .samples = 1, .sample_length = 1});
    const Tensor x = side.Normal(kBF16, 2176, 2304);
    const Tensor d_weight = side.Blank(kF32, 2304, 2304);
    side.backend.Run(ops::LinearWeightGradient{{x}, {x}, {d_weight, false}});
    side.backend.Run(
        ops::LinearWeightGradient{{x.FirstRows(2160)}, {x.Rows(16, 2160)}, {d_weight, true}});
    side.Expect("d_weight", d_weight, 1e-3);
  });
}

}  // namespace
}  // namespace octet::testing
