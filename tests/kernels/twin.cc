#include "tests/kernels/twin.h"

#include <gtest/gtest.h>

#include <cmath>
#include <thread>

#include "kernels/cpu/backend.h"
#include "kernels/device/cuda_plugin.h"
#include "kernels/device/random.h"
#include "kernels/device/transfer.h"

namespace octet::testing {
namespace {

const absl::StatusOr<std::unique_ptr<Backend>>& Gpu(bool as_older_card) {
  // Never destroyed, because the CUDA runtime may be gone by then.
  static const auto* const usual = new auto(OpenCudaBackend({}));
  static const auto* const older = new auto(OpenCudaBackend({.as_older_card = true}));
  return as_older_card ? *older : *usual;
}

// The distance to the next number of the format.
double LastPlace(DType dtype, double value) {
  switch (dtype) {
    case DType::kBF16:
      return 0x1p-7 * value;
    case DType::kF16:
      return std::max(0x1p-10 * value, 0x1p-24);
    // At an eighth of their block's largest value.
    case DType::kSquare8:
    case DType::kFourth8:
      return 0x1p-4 * value;
    case DType::kE4M3:
      return std::max(0x1p-3 * value, 0x1p-9);
    case DType::kE5M2:
      return std::max(0x1p-2 * value, 0x1p-16);
    default:
      return 0x1p-23 * value;
  }
}

void Compare(const Side::Result& expected, const Side::Result& actual) {
  SCOPED_TRACE(expected.name);
  double squares = 0;
  for (const double value : expected.values) squares += value * value;
  const double rms = std::sqrt(squares / expected.values.size());
  double squared_error = 0;
  for (size_t i = 0; i < expected.values.size(); ++i) {
    const double larger = std::fmax(std::fabs(expected.values[i]), std::fabs(actual.values[i]));
    ASSERT_NEAR(actual.values[i], expected.values[i],
                LastPlace(expected.dtype, larger) + expected.slack * rms)
        << "at " << i;
    squared_error += std::pow(actual.values[i] - expected.values[i], 2);
  }
  // A last place may differ here and there, but not everywhere.
  EXPECT_LE(std::sqrt(squared_error / expected.values.size()),
            LastPlace(expected.dtype, rms) / 4 + expected.slack * rms / 4 +
                (expected.values.size() == 1 ? expected.slack * rms : 0));
}

}  // namespace

void Side::Check(const absl::Status& status) { EXPECT_TRUE(status.ok()) << status; }

void* Side::Allocate(int64_t bytes) {
  memory_.push_back(backend.Allocate(std::max<int64_t>(bytes, 1)).value());
  return memory_.back().get();
}

void Side::Prepare(const OpLimits& limits) {
  backend.Prepare(limits, Blank(DType::kE4M3, 1, backend.WorkspaceBytes(limits)).data);
}

Tensor Side::Blank(DType dtype, int64_t rows, int64_t cols) {
  const Tensor tensor = {Allocate(rows * cols * SizeOf(dtype)), dtype, rows, cols};
  backend.Upload(std::string(tensor.bytes(), '\xff').data(), tensor.bytes(), tensor.data);
  return tensor;
}

Tensor Side::From(DType dtype, int64_t rows, const std::vector<float>& values) {
  const Tensor tensor = Blank(dtype, rows, std::ssize(values) / rows);
  UploadFloats(backend, values, tensor);
  return tensor;
}

Tensor Side::Normal(DType dtype, int64_t rows, int64_t cols, float deviation, float mean) {
  const uint64_t key = RandomBits(1, inputs_++);
  std::vector<float> values(rows * cols);
  for (size_t i = 0; i < values.size(); ++i) values[i] = mean + deviation * RandomNormal(key, i);
  return From(dtype, rows, values);
}

Tensor Side::Indices(const std::vector<int32_t>& values) {
  const Tensor tensor = Blank(DType::kI32, std::ssize(values), 1);
  backend.Upload(values.data(), tensor.bytes(), tensor.data);
  return tensor;
}

Operand Side::BlankOperand(DType dtype, int64_t rows, int64_t cols, float scale) {
  if (!IsFp8(dtype)) return {Blank(dtype, rows, cols)};
  return {Blank(dtype, rows, cols), Blank(dtype, cols, rows),
          Copy(scale == 0 ? Fp8Scale{} : Fp8Scale{1 / scale, scale}),
          scale == 0 ? LargestFp8(dtype) : 0};
}

void Side::Expect(const std::string& name, const Tensor& tensor, double slack) {
  results_.push_back({name, tensor.dtype, std::vector<float>(tensor.size()), slack});
  Check(DownloadFloats(backend, tensor, results_.back().values));
}

void Side::ExpectIndices(const std::string& name, const Tensor& indices) {
  std::vector<int32_t> values(indices.size());
  Check(backend.Download(indices.data, indices.bytes(), values.data()));
  results_.push_back({name, DType::kF32, {values.begin(), values.end()}, 0});
}

void Side::ExpectNumber(const std::string& name, double value, double slack) {
  results_.push_back({name, DType::kF32, {static_cast<float>(value)}, slack});
}

void Side::Expect(const std::string& name, const Operand& operand) {
  if (operand.values) Expect(name, operand.values);
  if (operand.transposed) Expect(name + " transposed", operand.transposed);
  if (operand.scale == nullptr) return;
  const Fp8Scale scale = Fetch(operand.scale);
  ExpectNumber(name + " scale", scale.scale);
  ExpectNumber(name + " inverse", scale.inverse);
  ExpectNumber(name + " amax", scale.amax);
  ExpectNumber(name + " measured", scale.measured);
  ExpectNumber(name + " values", scale.values, 0);
  // A value on a threshold may fall to either side.
  ExpectNumber(name + " saturated", scale.saturated + 100, 0.02);
  ExpectNumber(name + " underflowed", scale.underflowed + 100, 0.02);
}

std::string WhyNoGpu() { return std::string(Gpu(false).status().message()); }

void ExpectTwins(const std::function<void(Side&)>& scenario, bool as_older_card) {
  const auto cpu = MakeCpuBackend(std::min(4U, std::thread::hardware_concurrency()));
  Side expected(*cpu);
  Side actual(*Gpu(as_older_card).value());
  scenario(expected);
  scenario(actual);
  ASSERT_FALSE(expected.results().empty());
  for (size_t i = 0; i < expected.results().size(); ++i) {
    Compare(expected.results()[i], actual.results()[i]);
  }
}

}  // namespace octet::testing
