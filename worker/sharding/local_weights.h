#pragma once

#include <vector>

#include "kernels/arena.h"
#include "worker/model/fp8_scales.h"
#include "worker/model/weight_source.h"

namespace octet {

// Whole weights and gradients on one device. Where the format that is updated differs from the one
// that products take, a working copy is cast once a step.
class LocalWeights final : public WeightSource {
 public:
  // In FP8, the first `transposed_layers` layers also keep their matrices transposed, for backward.
  // The others are transposed at each use.
  LocalWeights(Backend& backend, Arena& arena, const ParameterTable& table,
               const Precision& precision, int transposed_layers);

  Operand Borrow(ParameterId id, Pass pass) override;
  void Return(ParameterId) override {}
  GradientSink Gradient(ParameterId id) override;
  void MarkFinal(ParameterId) override {}

  // The copy that is updated. RefreshWorkingCopies must follow a change.
  const Tensor& master(ParameterId id) const { return entries_[id].master; }
  const Tensor& gradient(ParameterId id) const { return entries_[id].gradient; }
  Fp8Scales& scales() { return scales_; }

  // The next write of each gradient replaces it.
  void BeginStep();
  void RefreshWorkingCopies();

 private:
  struct Entry {
    Tensor master;
    Tensor gradient;
    Operand working;
    bool gradient_written = false;
  };

  Backend& backend_;
  Fp8Scales scales_;
  std::vector<Entry> entries_;
  Tensor transpose_room_;
};

}  // namespace octet
