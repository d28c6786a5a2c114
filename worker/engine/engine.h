#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "worker/checkpoint/state.h"
#include "worker/engine/layout.h"
#include "worker/engine/tally.h"
#include "worker/memory/device_activations.h"
#include "worker/model/decoder.h"
#include "worker/optimizer/adamw.h"
#include "worker/sharding/sharded_weights.h"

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
  StepTiming timing;
};

// One rank's part of a model, its gradients and its optimizer, in one allocation. All ranks make
// the same calls with the same arguments, and get the results of the whole job.
class Engine {
 public:
  // What Create will allocate.
  static int64_t PlannedBytes(Backend& backend, const ModelConfig& config,
                              const ParameterTable& table, const Layout& layout);
  // The weights are zero until they are written, after which WeightsChanged must be called.
  // `gang` has the layout's grid and outlives the engine; a rank that is alone needs none.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(Backend& backend, const ModelConfig& config,
                                                        const ParameterTable& table,
                                                        const Layout& layout,
                                                        const AdamWSettings& settings,
                                                        Gang* gang = nullptr);
  ~Engine();

  // The values that this rank updates.
  Shard shard(ParameterId id) const { return weights_.Master(id, OptimizerDepth(id)); }
  Tensor weight(ParameterId id) const { return shard(id).values; }
  // A part of those that no other rank's has, so that all ranks' together are the parameter.
  Shard unique_shard(ParameterId id) const { return weights_.Master(id, kOverAll); }
  // As `shard` and `unique_shard`. The values may have scales, and may be on the host.
  Shard state(ParameterId id, StateKind kind) const;
  Shard unique_state(ParameterId id, StateKind kind) const;
  Counters counters();
  // What this engine's precision has no use for is left out, and what is missing starts afresh.
  // WeightsChanged must follow.
  void Restore(const Counters& counters);
  // A failure is kept, and returned by the next step.
  void WeightsChanged();
  // The last step's for `weight`, summed over its targets.
  Tensor gradient(ParameterId id) const {
    return weights_.gradients().Sum(id, OptimizerDepth(id)).values;
  }

  // Both return once the device is done.
  absl::StatusOr<StepResult> Step(const Dataset& dataset, std::span<const int64_t> samples,
                                  double learning_rate, const Neftune& neftune = {});
  absl::StatusOr<PassResult> Evaluate(const Dataset& dataset, std::span<const int64_t> samples);

 private:
  using DecoderPass = void (Decoder::*)(const MicroBatch&, double*);

  Engine(Backend& backend, Arena& arena, const ModelConfig& config, const ParameterTable& table,
         const Layout& layout, const AdamWSettings& settings, Gang* gang);

  Depth OptimizerDepth(ParameterId id) const { return weights_.placement(id).depths.optimizer; }
  std::vector<AdamW::Target> Targets() const;
  // Runs this rank's share, and leaves its loss on the device.
  Totals Accumulate(const Dataset& dataset, std::span<const int64_t> samples, DecoderPass pass,
                    const Neftune& neftune = {});
  absl::StatusOr<GangTally> TallyStep(const Totals& totals);
  std::vector<std::pair<const char*, Fp8Scales*>> ScalesByRole();

  Backend& backend_;
  Gang alone_;
  Gang& gang_;
  DeviceMemory memory_;
  int parameters_;
  Layout layout_;
  OpLimits limits_;
  void* workspace_;
  DeviceSums* sums_;
  ShardedWeights weights_;
  AdamW optimizer_;
  DeviceActivations activations_;
  MicroBatchLoader loader_;
  Decoder decoder_;
};

}  // namespace octet
