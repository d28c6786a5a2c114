// cuDNN's attention against its CPU twin.

#include "tests/kernels/cuda_ops.h"

namespace octet::testing {
namespace {

using enum DType;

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
