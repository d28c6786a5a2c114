#pragma once

#include <cstdint>

#include "kernels/operand.h"

namespace octet {

// Divides one allocation into tensors. Without memory it only counts, so the code that allocates
// is also the code that plans.
class Arena {
 public:
  Arena() = default;
  explicit Arena(void* memory) : base_(reinterpret_cast<uintptr_t>(memory)) {}

  int64_t used() const { return used_; }

  void* TakeBytes(int64_t bytes) {
    void* address = reinterpret_cast<void*>(base_ + used_);
    used_ += RoundUp(bytes, kAlignment);
    return address;
  }
  template <typename T>
  T* TakeArray(int64_t count) {
    return static_cast<T*>(TakeBytes(count * sizeof(T)));
  }
  Tensor Take(DType dtype, int64_t rows, int64_t cols) {
    return {TakeBytes(rows * cols * SizeOf(dtype)), dtype, rows, cols};
  }

 private:
  static constexpr int64_t kAlignment = 256;

  // Not null, so that counted tensors are present too.
  uintptr_t base_ = kAlignment;
  int64_t used_ = 0;
};

}  // namespace octet
