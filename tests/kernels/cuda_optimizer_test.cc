// The optimizer's kernels against their CPU twins.

#include <array>

#include "kernels/ops/cast.h"
#include "kernels/ops/optimizer.h"
#include "kernels/ops/sum.h"
#include "tests/kernels/cuda_ops.h"

namespace octet::testing {
namespace {

using enum DType;

TEST_F(CudaOps, Sums) {
  ExpectTwins([](Side& side) {
    side.Prepare({.rows = 1, .samples = 1, .sample_length = 1});
    for (const int64_t count : {1, 1003, 2'200'001}) {
      for (const ops::Summand summand : {ops::Summand::kValues, ops::Summand::kSquares}) {
        double* total = side.Copy(10.0);
        for (const DType dtype : {kF32, kBF16}) {
          side.backend.Run(ops::AddSum{{side.Normal(dtype, 1, count, 1, 1)}, summand, total});
        }
        side.ExpectNumber("total", side.Fetch(total), 1e-6);
      }
    }
  });
}

TEST_F(CudaOps, ASumOverMoreTensorsThanOneKernelTakes) {
  ExpectTwins([](Side& side) {
    side.Prepare({.rows = 1, .samples = 1, .sample_length = 1});
    ops::AddSum op = {{}, ops::Summand::kSquares, side.Copy(0.0)};
    for (int i = 0; i < 150; ++i)
      op.tensors.push_back(side.Normal(i % 3 == 0 ? kBF16 : kF32, 1, 1 + i * i % 5003));
    side.backend.Run(op);
    side.ExpectNumber("total", side.Fetch(op.total), 1e-6);
  });
}

TEST_F(CudaOps, AdamWInEveryStorageFormat) {
  for (int formats = 0; formats < 8; ++formats) {
    ExpectTwins([&](Side& side) {
      const auto dtype = [&](int bit) { return (formats >> bit & 1) != 0 ? kBF16 : kF32; };
      const ops::AdamW args = {.weight = side.Normal(dtype(0), 3, 1001),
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
      side.backend.Run(args);
      side.Expect("weight", args.weight);
      side.Expect("first", args.first_moment);
      side.Expect("second", args.second_moment);
    });
  }
}

TEST_F(CudaOps, AdamWMeasuresTheNewWeightsForTheirCast) {
  for (const DType dtype : {kF32, kBF16, kF16}) {
    SCOPED_TRACE(NameOf(dtype));
    ExpectTwins([&](Side& side) {
      const Operand codes = side.BlankOperand(kE4M3, 48, 208, 0);
      const ops::AdamW args = {.weight = side.Normal(dtype, 48, 208),
                               .gradient = side.Normal(kF32, 48, 208),
                               .first_moment = side.Normal(kF32, 48, 208),
                               .second_moment = side.Normal(kF32, 48, 208, 0.1F, 1),
                               .learning_rate = 2,
                               .scale = codes.scale};
      side.backend.Run(args);
      side.ExpectNumber("measured", side.Fetch(codes.scale).measured);
      side.backend.Run(ops::Cast{args.weight, codes, /*is_measured=*/true});
      side.Expect("codes", codes);
    });
  }
}

TEST_F(CudaOps, AdamWAndSumsInFormatsWithScales) {
  for (const auto& formats :
       {std::array{kF16, kF32, kF32}, {kF16, kE4M3, kF16}, {kBF16, kSquare8, kFourth8}}) {
    SCOPED_TRACE(NameOf(formats[1]));
    ExpectTwins([&](Side& side) {
      side.Prepare({.rows = 1, .samples = 1, .sample_length = 1});
      constexpr int64_t kCount = 9 * kBlockValues + 24;
      const auto stored = [&](DType dtype, float deviation, float mean) {
        Tensor tensor = side.Blank(dtype, 1, kCount);
        if (dtype != kF32) tensor.scales = side.Blank(kF32, 1, 10).as<float>();
        side.backend.Run(
            ops::AddStored{side.Normal(kBF16, 1, kCount, deviation, mean), tensor, false, 3});
        return tensor;
      };
      const ops::AdamW args = {side.Normal(formats[0], 1, kCount),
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
      side.backend.Run(ops::AddStored{side.Normal(kF32, 1, kCount), args.gradient, true, 4});
      side.Expect("sum", args.gradient);
      double* total = side.Copy(0.0);
      side.backend.Run(ops::AddSum{{args.gradient}, ops::Summand::kSquares, total});
      side.ExpectNumber("squares", side.Fetch(total));
      side.backend.Run(args);
      side.Expect("weight", args.weight);
      side.Expect("first", args.first_moment);
      side.Expect("second", args.second_moment);
    });
  }
}

}  // namespace
}  // namespace octet::testing
