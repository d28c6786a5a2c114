#pragma once

#include <span>

#include "common/status.h"
#include "worker/checkpoint/stored_part.h"

namespace octet {

// Experts as gpt-oss is published: E2M1 codes, and a power of two for every 32 values. BF16 holds
// those values exactly, so they are read as those of any other checkpoint. It points into the
// files.
class Mxfp4Tensor {
 public:
  static bool IsIn(const FoundTensors& found, const ParameterPart& part);
  // Takes the part's two tensors out of `found`.
  static absl::StatusOr<Mxfp4Tensor> Take(const ParameterPart& part, FoundTensors& found);

  void Read(int64_t begin, std::span<float> values) const;

 private:
  Mxfp4Tensor(std::string_view codes, std::string_view exponents)
      : codes_(codes), exponents_(exponents) {}

  std::string_view codes_;
  std::string_view exponents_;
};

}  // namespace octet
