#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>

#include "kernels/cpu/kernel.h"
#include "kernels/device/operand.h"

#if defined(__x86_64__) && !defined(__clang__)
// glibc has vector forms of expf, but declares them only under -ffast-math.
extern "C" __attribute__((simd("notinbranch"))) float expf(float) noexcept;
#endif

namespace octet::cpu {

// A tensor as FP32: its own memory if it is FP32, and otherwise a copy.
class Floats {
 public:
  // Holds the tensor's values. An operand's FP8 codes are not scaled.
  static Floats Read(const Tensor& tensor);
  // Holds nothing yet.
  static Floats Blank(const Tensor& tensor);
  static Floats Blank(const Operand& operand);
  static Floats Zeros(const Tensor& tensor);

  float* data() const { return data_; }
  float* row(int64_t index) const { return data_ + index * cols_; }

  // Rounds the values into the tensor or operand that they were made for.
  void Store(const Tensor& tensor) const;
  void Store(const Operand& operand) const;

 private:
  float* data_ = nullptr;
  int64_t cols_ = 0;
  std::unique_ptr<float[]> copy_;
};

// Writes `values` to the operand's layouts, scaling and recording them if it is FP8.
void StoreOperand(const float* values, const Operand& operand);

// The sum of `rows` rows, each as wide as the FP32 vector that it goes to, if that is present.
void StoreColumnSums(const float* values, int64_t rows, const GradientSink& sink);

inline constexpr int64_t kRunValues = 4096;

// Calls visit(begin, count) for each run of a tensor's values, in parallel.
template <typename Visit>
void ForEachRun(const Tensor& tensor, Visit visit) {
#pragma omp parallel for if (tensor.size() > kRunValues)
  for (int64_t begin = 0; begin < tensor.size(); begin += kRunValues) {
    visit(begin, std::min(kRunValues, tensor.size() - begin));
  }
}

}  // namespace octet::cpu
