#include "kernels/cpu/floats.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "kernels/device/blocks.h"
#include "kernels/ops/cast.h"

namespace octet::cpu {
namespace {

void StoreFp8(const float* values, const Operand& operand) {
  const DType dtype = operand.dtype();
  const int64_t count = operand.rows() * operand.cols();
  Fp8Scale& scale = *operand.scale;
  const float amax = LargestMagnitude(values, count, 0);
  if (operand.fit_to != 0) scale.Fit(amax, operand.fit_to);
  scale.amax = LargestMagnitude(&amax, 1, scale.amax);
  scale.values += count;

  std::vector<float> scaled(count);
  for (int64_t i = 0; i < count; ++i) {
    scaled[i] = values[i] * scale.scale;
    const float magnitude = std::fabs(scaled[i]);
    scale.saturated += magnitude > SaturationThreshold(dtype);
    scale.underflowed += magnitude > 0 && magnitude <= UnderflowThreshold(dtype);
  }
  std::vector<uint8_t> codes(operand.values ? 0 : count);
  const Tensor rows =
      operand.values ? operand.values : Tensor{codes.data(), dtype, operand.rows(), operand.cols()};
  Encode(scaled.data(), count, dtype, rows.data);
  if (operand.transposed) Run(ops::TransposeFp8{rows, operand.transposed});
}

}  // namespace

Floats Floats::Blank(const Tensor& tensor) {
  Floats floats;
  floats.cols_ = tensor.cols;
  if (tensor.dtype != DType::kF32) {
    floats.copy_ = std::make_unique_for_overwrite<float[]>(tensor.size());
  }
  floats.data_ = floats.copy_ ? floats.copy_.get() : tensor.as<float>();
  return floats;
}

Floats Floats::Blank(const Operand& operand) {
  return Blank(Tensor{operand.values.data, operand.dtype(), operand.rows(), operand.cols()});
}

Floats Floats::Read(const Tensor& tensor) {
  Floats floats = Blank(tensor);
  DecodeStored(tensor, floats.data_);
  return floats;
}

Floats Floats::Zeros(const Tensor& tensor) {
  Floats floats = Blank(tensor);
  std::fill_n(floats.data(), tensor.size(), 0.0F);
  return floats;
}

void Floats::Store(const Tensor& tensor) const { Store(Operand{tensor}); }

void Floats::Store(const Operand& operand) const {
  if (copy_) StoreOperand(data_, operand);
}

void StoreOperand(const float* values, const Operand& operand) {
  if (IsFp8(operand.dtype())) return StoreFp8(values, operand);
  Encode(values, operand.values.size(), operand.dtype(), operand.values.data);
}

void StoreColumnSums(const float* values, int64_t rows, const GradientSink& sink) {
  if (!sink.tensor) return;
  const int64_t cols = sink.tensor.cols;
  auto* sums = sink.tensor.as<float>();
  if (!sink.accumulate) std::fill_n(sums, cols, 0.0F);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) sums[col] += values[row * cols + col];
  }
}

}  // namespace octet::cpu
