// The ops that only a split model runs.

#include "kernels/ops/copy_columns.h"
#include "kernels/ops/sliced_cross_entropy.h"
#include "tests/kernels/cuda_ops.h"

namespace octet::testing {
namespace {

using enum DType;

TEST_F(CudaOps, CopyingAndSummingColumns) {
  ExpectTwins([](Side& side) {
    for (const DType dtype : {kBF16, kF16, kF32}) {
      for (const auto& [terms, accumulate] : {std::pair(1, false), {1, true}, {3, false}}) {
        const Tensor out = side.Normal(dtype, 37, 88);
        side.backend.Run(ops::CopyColumns{
            side.Normal(dtype, int64_t{37} * terms, 72), 5, {out, accumulate}, 19, 61});
        side.Expect("out", out);
      }
    }
  });
}

TEST_F(CudaOps, CrossEntropyOverSlicesOfTheVocabulary) {
  ExpectTwins([](Side& side) {
    constexpr int64_t kRows = 4;
    constexpr int64_t kCount = 4001;
    const Tensor labels = side.Indices({0, kCount, 2 * kCount - 1, -1});
    const Tensor summaries = side.Blank(kF32, 2 * kRows, ops::LogitSummary::kFloats);
    const std::array slices = {side.Normal(kBF16, kRows, 4096, 3),
                               side.Normal(kBF16, kRows, 4096, 3)};
    for (int64_t i = 0; i < 2; ++i) {
      side.backend.Run(ops::SummariseLogits{slices[i], i * kCount, kCount, labels,
                                            summaries.Rows(i * kRows, kRows)});
    }
    const ops::SlicedCrossEntropy op = {{slices[1], kCount, labels, side.Blank(kF32, kRows, 1),
                                         true, 2, side.Normal(kF32, kRows, 1)},
                                        kCount,
                                        summaries,
                                        side.Blank(kF32, kRows, 1)};
    side.backend.Run(op);
    side.Expect("losses", op.entropy.losses);
    side.Expect("gradient", slices[1]);
    side.Expect("hits", op.hits);
  });
}

}  // namespace
}  // namespace octet::testing
