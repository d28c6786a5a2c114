#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "worker/engine/stage_runner.h"
#include "worker/optimizers/loss_scaler.h"

namespace octet {

struct PassResult {
  // The mean over the targets.
  double loss = 0;
  int64_t tokens = 0;
  int64_t targets = 0;
  int64_t padding = 0;
  // In evaluation, the targets that were the likeliest token.
  int64_t hits = 0;
};

struct StepResult : PassResult {
  // Before clipping.
  double gradient_norm = 0;
  // Something was not finite, so weights and moments are untouched.
  bool skipped = false;
  // The one that the step ran with.
  double loss_scale = 1;
  // It was skipped for gradients that a lower loss scale may yet make finite.
  bool overflowed = false;
  // By role; empty outside FP8.
  std::vector<std::pair<const char*, Fp8Health>> fp8;
  StepTiming timing;
  // With experts: the balancing loss before its weight, and by layer the tokens of the busiest
  // expert over the mean.
  double balance_loss = 0;
  std::map<int, double> expert_load;
};

struct EngineSettings {
  AdamWSettings optimizer;
  LossScaleSettings loss_scale;
  std::filesystem::path offload_dir;
};

// One rank's part of a model, its gradients and its optimizer, in one allocation on the device and
// one on the host. All ranks make the same calls with the same arguments, and get the results of
// the whole job.
class Engine {
 public:
  // What Create will allocate on the stage's rank.
  static Arenas Measure(Backend& backend, const Stage& stage, const Layout& layout);

  // The weights are zero until they are written, after which WeightsChanged must be called.
  // `world` has the layout's device mesh and outlives the engine; a rank that is alone needs none.
  // The graph outlives it too.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(Backend& backend, const Graph& graph,
                                                        const Layout& layout,
                                                        const EngineSettings& settings,
                                                        ProcessGroup* world = nullptr);
  ~Engine();

  // How the ranks share a parameter: a slice for each member of its group, or else one of all. The
  // shards below count within this rank's own, and are empty if another stage has the parameter.
  std::vector<Slice> slices(ParameterId id) const;
  int slice_index(ParameterId id) const;
  Slice slice(ParameterId id) const { return slices(id)[slice_index(id)]; }

  // The values that this rank updates.
  Shard shard(ParameterId id) const { return state(id, StateKind::kWeight); }
  Tensor weight(ParameterId id) const { return shard(id).values; }
  // The form of a slice that is quantised, whose shard is then of its bytes, in 32-bit words.
  QuantizedMatrix quantized(ParameterId id) const { return state_.QuantizedFormOf(id); }
  // The same of its weights or moments. The values may have scales, and may be on the host. A
  // frozen parameter's moments have none.
  Shard state(ParameterId id, StateKind kind) const {
    return state_.StateOf(id, kind, /*unique=*/false);
  }
  // A part of those that no other rank's has, so that all ranks' together are the parameter.
  Shard unique_state(ParameterId id, StateKind kind) const;
  // Puts a parameter's weights together on rank 0. The other ranks get nothing.
  absl::StatusOr<std::vector<float>> CollectWeights(ParameterId id);
  Counters counters();
  // What this engine's precision has no use for is left out, and what is missing starts afresh.
  // WeightsChanged must follow.
  void Restore(const Counters& counters);
  // A failure is kept, and returned by the next step.
  void WeightsChanged();
  // The last step's for `weight`, summed over its targets, and scaled if the loss is.
  Tensor gradient(ParameterId id) const { return state_.GradientOf(id, /*unique=*/false).values; }

  const Layout& layout() const { return layout_; }
  // What Create allocated on the device.
  int64_t device_bytes() const { return device_bytes_; }
  // Where activations are offloaded to, or null.
  const OffloadStore* offload_store() const { return runner_.offload_store(); }
  // Waits for the transfers so far, which then count for no step.
  absl::Status DropTransfers() { return groups_.DropTransfers(); }

  // Both return once the device is done.
  absl::StatusOr<StepResult> Step(const Dataset& dataset, std::span<const int64_t> samples,
                                  double learning_rate, const StepNoise& noise = {});
  absl::StatusOr<PassResult> Evaluate(const Dataset& dataset, std::span<const int64_t> samples);
  // Runs forward only. It may come between the calls of a step, and changes nothing of that.
  absl::StatusOr<Logprobs> Score(const Dataset& dataset, std::span<const int64_t> samples);

  // A step under another objective is one or more calls of AddGradients, with one `divisor`, and
  // then Update. If a call is known to be the `last`, its transfers overlap with its backward pass.
  absl::StatusOr<Logprobs> AddGradients(const Dataset& dataset, std::span<const int64_t> samples,
                                        const Objective& objective, const StepNoise& noise,
                                        bool last);
  // The result's loss is the targets' mean cross-entropy, whatever the objective.
  absl::StatusOr<StepResult> Update(double learning_rate);

  // The logits of the token after `tokens`, which are no longer than the layout's longest sample.
  // The model must not be split.
  absl::StatusOr<std::vector<float>> NextLogits(std::span<const int32_t> tokens);

 private:
  // A step that has gradients and no update yet.
  struct OpenStep {
    // By which the program's gradients are multiplied.
    float gradient_factor = 1;
    // Of its objective. 0: the number of targets.
    int64_t divisor = 0;
    // Of this rank, without the sums that are still on the device.
    Totals totals;
  };

  // What a rank has before its memory. Only an engine that is created owns it.
  struct Frame {
    Frame(Backend& backend, Stage own, ProcessGroup* world);

    Stage stage;
    ProcessGroup alone;
    MeshGroups groups;
  };

  Engine(Backend& backend, Arenas& arenas, const Stage& stage, MeshGroups& groups,
         const Layout& layout, const EngineSettings& settings);

  // The loss is a mean over about so many `terms`.
  void BeginStep(int64_t terms, int64_t divisor);
  // As StageRunner's, with the sums on the device starting at zero.
  absl::StatusOr<Totals> Run(const Dataset& dataset, std::span<const int64_t> samples,
                             const Pass& pass);
  absl::StatusOr<Logprobs> Combine(Logprobs own);
  void ClearSums();
  // Adds those on the device to `totals`.
  absl::Status AddSums(Totals& totals);
  absl::StatusOr<CombinedStatistics> CollectStatistics();
  std::vector<std::pair<const char*, Fp8Scales*>> ScalesByRole();

  Backend& backend_;
  std::unique_ptr<Frame> frame_;
  const Stage& stage_;
  MeshGroups& groups_;
  ProcessGroup& world_ = groups_.world();
  DeviceMemory memory_;
  DeviceMemory host_memory_;
  int64_t device_bytes_ = 0;
  EngineSettings settings_;
  LossScaleState loss_scale_;
  const Graph& graph_ = stage_.graph;
  Layout layout_;
  Workspace workspace_;
  TrainingState state_;
  StageRunner runner_;
  std::optional<OpenStep> step_;
};

}  // namespace octet
