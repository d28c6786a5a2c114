#pragma once

#include <vector>

#include "kernels/arena.h"
#include "worker/model/activation_store.h"
#include "worker/model/config.h"
#include "worker/model/fp8_scales.h"

namespace octet {

// Activations in the device's memory. Of an FP8 operand only the transposed layout, which backward
// reads, is kept; all layers share the other.
class DeviceActivations final : public ActivationStore {
 public:
  // The first `recomputed_layers` layers keep only their input.
  DeviceActivations(Backend& backend, Arena& arena, const ModelConfig& config,
                    const Precision& precision, int64_t rows, int recomputed_layers);

  LayerActivations ForForward(int layer, int64_t rows) override;
  LayerActivations ForBackward(int layer, int64_t rows, const Recompute& recompute) override;
  LayerGradients GradientsOf(int layer, int64_t rows) override;

  Fp8Scales& activation_scales() { return activation_scales_; }
  Fp8Scales& gradient_scales() { return gradient_scales_; }

 private:
  int recomputed_layers_;
  Fp8Scales activation_scales_;
  Fp8Scales gradient_scales_;
  std::vector<LayerActivations> layers_;
  LayerGradients gradients_;
};

}  // namespace octet
