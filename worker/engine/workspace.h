#pragma once

#include <vector>

#include "worker/engine/stage.h"
#include "worker/engine/step_statistics.h"
#include "worker/graph/fp8_scales.h"
#include "worker/offload/arenas.h"

namespace octet {

// What a rank's ops use besides weights and activations.
class Workspace {
 public:
  Workspace(Backend& backend, Arenas& arenas, const Stage& stage, const Layout& layout);

  // Once, when there is memory.
  void Start();

  const OpLimits& limits() const { return limits_; }
  DeviceSums* sums() const { return sums_; }
  // As Totals::expert_choices.
  double* expert_choices() const { return expert_choices_; }
  int64_t expert_choice_count() const { return int64_t{limits_.routers} * limits_.experts; }
  const Tensor& table(int index) const { return tables_[index]; }
  Fp8Scales& activation_scales() { return activation_scales_; }
  Fp8Scales& gradient_scales() { return gradient_scales_; }

 private:
  Backend& backend_;
  const Graph& graph_;
  OpLimits limits_;
  void* for_kernels_;
  DeviceSums* sums_;
  double* expert_choices_;
  Fp8Scales activation_scales_;
  Fp8Scales gradient_scales_;
  std::vector<Tensor> tables_;
};

}  // namespace octet
