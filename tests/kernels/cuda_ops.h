#pragma once

#include <gtest/gtest.h>

#include <numeric>

#include "kernels/ops/attention.h"
#include "kernels/ops/cast.h"
#include "kernels/ops/glu.h"
#include "tests/kernels/twin.h"

// The fixture and the inputs that the tests of CUDA ops share.

namespace octet::testing {

class CudaOps : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = WhyNoGpu(); !reason.empty()) GTEST_SKIP() << reason;
  }
};

// Runs scenario(side, make) for each way of writing an operand, where make(rows, cols) gives one.
// The delayed scales saturate and underflow some values.
template <typename Scenario>
void ExpectTwinsForEachOutput(Scenario scenario) {
  const std::pair<DType, float> outputs[] = {{DType::kBF16, 0},   {DType::kE4M3, 0},
                                             {DType::kE4M3, 300}, {DType::kE4M3, 0.03F},
                                             {DType::kE5M2, 0},   {DType::kE5M2, 30000}};
  for (const auto& output : outputs) {
    SCOPED_TRACE(std::string(NameOf(output.first)) + " at " + std::to_string(output.second));
    ExpectTwins([&](Side& side) {
      scenario(side, [&](int64_t rows, int64_t cols) {
        return side.BlankOperand(output.first, rows, cols, output.second);
      });
    });
  }
}

inline ops::Packing MakePacking(Side& side, const std::vector<int32_t>& lengths, int64_t rows) {
  std::vector<int32_t> starts = {0};
  std::vector<int32_t> positions(rows, -1);
  for (const int32_t length : lengths) {
    std::iota(&positions[starts.back()], &positions[starts.back()] + length, 0);
    starts.push_back(starts.back() + length);
  }
  return {starts.back(), static_cast<int>(lengths.size()), side.Indices(starts),
          side.Indices(positions), side.OnHost(starts)};
}

// In FP8 it has both layouts.
inline Operand NormalOperand(Side& side, DType dtype, int64_t rows, int64_t cols,
                             float deviation = 1) {
  const Operand out = side.BlankOperand(dtype, rows, cols, 16 / deviation);
  side.backend.Run(ops::Cast{side.Normal(DType::kBF16, rows, cols, deviation), out});
  return out;
}

inline ops::GateUpCodes BlankCodes(Side& side, int64_t rows, int64_t width) {
  return {side.Blank(DType::kE4M3, rows, 2 * width),
          side.Blank(DType::kF32, DivideUp(width, ops::GateUpCodes::kBlock), rows)};
}

inline void ExpectCodes(Side& side, const ops::GateUpCodes& rounded) {
  side.Expect("codes of gate_up", rounded.codes, 0);
  side.Expect("their scales", rounded.scales, 0);
}

// The activations' format in a job whose GEMMs read this one, and the format of their weights.
inline DType HalfFor(DType dtype) { return dtype == DType::kF16 ? DType::kF16 : DType::kBF16; }
inline DType ForwardFor(DType dtype) { return IsFp8(dtype) ? DType::kE4M3 : dtype; }

// Of a GEMM's result. Hopper's FP8 tensor cores keep about 14 bits of a partial sum.
inline double SlackOf(DType dtype) { return IsFp8(dtype) ? 3e-3 : 1e-5; }

inline GradientSink VectorSink(Side& side, int64_t cols, bool accumulate) {
  return {accumulate ? side.Normal(DType::kF32, 1, cols) : side.Blank(DType::kF32, 1, cols),
          accumulate};
}

inline ops::Qkv NormalQkv(Side& side, const AttentionShape& shape, int64_t rows) {
  return {side.Normal(DType::kBF16, rows, shape.query_width()),
          side.Normal(DType::kBF16, rows, shape.kv_width()),
          side.Normal(DType::kBF16, rows, shape.kv_width())};
}

inline void ExpectQkv(Side& side, const ops::Qkv& qkv, int64_t rows, double slack) {
  side.Expect("query", qkv.query.FirstRows(rows), slack);
  side.Expect("key", qkv.key.FirstRows(rows), slack);
  side.Expect("value", qkv.value.FirstRows(rows), slack);
}

}  // namespace octet::testing
