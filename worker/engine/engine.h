#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "worker/engine/layout.h"
#include "worker/memory/device_activations.h"
#include "worker/model/decoder.h"
#include "worker/optimizer/adamw.h"
#include "worker/sharding/local_weights.h"

namespace octet {

struct PassResult {
  // The mean over the targets.
  double loss = 0;
  int64_t tokens = 0;
  int64_t targets = 0;
  int64_t padding = 0;
};

struct StepResult : PassResult {
  // Before clipping.
  double gradient_norm = 0;
  // Something was not finite, so weights and moments are untouched.
  bool skipped = false;
  // By role; empty outside FP8.
  std::vector<std::pair<const char*, Fp8Health>> fp8;
};

// A model with its gradients and optimizer in one allocation on one device.
class Engine {
 public:
  // What Create will allocate.
  static int64_t PlannedBytes(Backend& backend, const ModelConfig& config,
                              const ParameterTable& table, const Layout& layout);
  // The weights are zero until they are written, after which WeightsChanged must be called.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(Backend& backend, const ModelConfig& config,
                                                        const ParameterTable& table,
                                                        const Layout& layout,
                                                        const AdamWSettings& settings);

  const Tensor& weight(ParameterId id) const { return weights_.master(id); }
  void WeightsChanged() { weights_.RefreshWorkingCopies(); }
  // The last step's, summed over its targets.
  const Tensor& gradient(ParameterId id) const { return weights_.gradient(id); }

  // Both return once the device is done.
  absl::StatusOr<StepResult> Step(const Dataset& dataset, std::span<const int64_t> samples,
                                  double learning_rate, const Neftune& neftune = {});
  absl::StatusOr<PassResult> Evaluate(const Dataset& dataset, std::span<const int64_t> samples);

 private:
  struct Sums {
    double loss = 0;
    double squared_gradient = 0;
  };
  using DecoderPass = void (Decoder::*)(const MicroBatch&, double*);

  Engine(Backend& backend, Arena& arena, const ModelConfig& config, const ParameterTable& table,
         const Layout& layout, const AdamWSettings& settings);

  // Leaves the loss on the device.
  PassResult Accumulate(const Dataset& dataset, std::span<const int64_t> samples, DecoderPass pass,
                        const Neftune& neftune = {});
  std::vector<std::pair<const char*, Fp8Scales*>> ScalesByRole();

  Backend& backend_;
  DeviceMemory memory_;
  Layout layout_;
  OpLimits limits_;
  void* workspace_;
  Sums* sums_;
  LocalWeights weights_;
  AdamW optimizer_;
  DeviceActivations activations_;
  MicroBatchLoader loader_;
  Decoder decoder_;
};

}  // namespace octet
