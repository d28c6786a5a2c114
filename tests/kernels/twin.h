#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/ops/op.h"

namespace octet::testing {

// One back end's run of a scenario. Both get the same random inputs. Each tensor is an allocation
// of its own, so that compute-sanitizer sees an access beside it.
class Side {
 public:
  struct Result {
    std::string name;
    DType dtype;
    std::vector<float> values;
    double slack;
  };

  explicit Side(Backend& device) : backend(device) {}

  void Prepare(const OpLimits& limits);

  Tensor From(DType dtype, int64_t rows, const std::vector<float>& values);
  Tensor Normal(DType dtype, int64_t rows, int64_t cols, float deviation = 1, float mean = 0);
  // Filled with NaN, so that a value which is not written shows.
  Tensor Blank(DType dtype, int64_t rows, int64_t cols);
  Tensor Indices(const std::vector<int32_t>& values);
  // In FP8 it has both layouts, and current scaling if `scale` is 0.
  Operand BlankOperand(DType dtype, int64_t rows, int64_t cols, float scale);
  template <typename T>
  T* Copy(const T& value) {
    void* memory = Allocate(sizeof(T));
    backend.Upload(&value, sizeof(T), memory);
    return static_cast<T*>(memory);
  }
  template <typename T>
  T Fetch(const T* device) {
    T value;
    Check(backend.Download(device, sizeof(T), &value));
    return value;
  }

  // Each value must agree to one last place of its format plus `slack` times the tensor's root mean
  // square, which allows for another order of summing.
  void Expect(const std::string& name, const Tensor& tensor, double slack = 1e-5);
  void Expect(const std::string& name, const Operand& operand);
  void ExpectIndices(const std::string& name, const Tensor& indices);
  void ExpectNumber(const std::string& name, double value, double slack = 1e-5);

  // Keeps a copy in the host's memory.
  const int32_t* OnHost(const std::vector<int32_t>& values) {
    return host_.emplace_back(values).data();
  }

  const std::vector<Result>& results() const { return results_; }

  Backend& backend;

 private:
  void* Allocate(int64_t bytes);
  static void Check(const absl::Status& status);

  uint64_t inputs_ = 0;
  std::vector<DeviceMemory> memory_;
  std::vector<std::vector<int32_t>> host_;
  std::vector<Result> results_;
};

// Why there is no GPU to test, or nothing.
std::string WhyNoGpu();

// Runs the scenario on the CPU and on the GPU, and compares what it expects.
void ExpectTwins(const std::function<void(Side&)>& scenario, bool as_older_card = false);

}  // namespace octet::testing
