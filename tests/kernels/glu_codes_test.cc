// A GLU's input in E4M3, on the CPU, against arithmetic.

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/cpu/backend.h"
#include "kernels/device/random.h"
#include "kernels/ops/glu.h"

namespace octet {
namespace {

using ops::GateUpCodes;

TEST(GateUpCodes, AScaleIsAPowerOfTwoThatLeavesRoomInE4m3) {
  EXPECT_EQ(GateUpCodes::ScaleFor(128), 1);
  EXPECT_EQ(GateUpCodes::ScaleFor(255.9F), 1);
  EXPECT_EQ(GateUpCodes::ScaleFor(0.3F), 0x1p-9F);
  // The smallest whose inverse is a number.
  EXPECT_EQ(GateUpCodes::ScaleFor(0), 0x1p-126F);
}

TEST(GateUpCodes, BackwardSeesEachBlockToThreeBitsWhateverTheOthersHold) {
  // The second block is short, and a million times the first. The rows differ as much.
  constexpr int64_t kRows = 2;
  constexpr int64_t kWidth = 80;
  std::vector<float> gate_up(kRows * 2 * kWidth);
  for (int64_t i = 0; i < std::ssize(gate_up); ++i) {
    gate_up[i] =
        (2 + RandomUniform(1, i)) * (i % kWidth < 64 ? 1e2F : 1e8F) * (i < 2 * kWidth ? 1 : 1e6F);
  }
  std::vector<uint8_t> codes(gate_up.size());
  std::vector<float> scales(2 * kRows);
  std::vector<float> out(kRows * kWidth);
  std::vector<float> ones(kRows * kWidth, 1);
  std::vector<float> d_gate_up(gate_up.size());
  const auto matrix = [](std::vector<float>& values) {
    return Tensor{values.data(), DType::kF32, kRows, std::ssize(values) / kRows};
  };
  const GateUpCodes rounded = {{codes.data(), DType::kE4M3, kRows, 2 * kWidth}, matrix(scales)};
  const auto cpu = MakeCpuBackend(1);
  cpu->Run(ops::Glu{.gate_up = matrix(gate_up), .out = {matrix(out)}, .rounded = rounded});
  cpu->Run(ops::GluBackward{
      .d_out = matrix(ones), .d_gate_up = {matrix(d_gate_up)}, .rounded = rounded});

  // At such gates SiLU is the identity, so each half's gradient is the other half.
  for (int64_t i = 0; i < std::ssize(gate_up); ++i) {
    const int64_t other = i / kWidth % 2 == 0 ? i + kWidth : i - kWidth;
    int exponent = 0;
    const float sixteenths = std::nearbyint(16 * std::frexp(gate_up[other], &exponent));
    ASSERT_EQ(d_gate_up[i], std::ldexp(sixteenths / 16, exponent)) << i;
  }
  EXPECT_EQ(out[0], gate_up[0] * gate_up[kWidth]);
}

}  // namespace
}  // namespace octet
