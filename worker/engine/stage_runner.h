#pragma once

#include <deque>

#include "worker/engine/executor.h"
#include "worker/engine/shares.h"
#include "worker/engine/stage_messages.h"
#include "worker/engine/training_state.h"

namespace octet {

// What a pass over samples does.
struct Pass {
  bool trains = false;
  StepNoise noise;
  // No later pass adds to the step's gradients.
  bool ends_step = true;
  // By which the gradients are multiplied.
  float gradient_factor = 1;
  // Null: cross-entropy.
  const Objective* objective = nullptr;
  // Gets those of this rank's samples, if it has the head and unless this is null.
  Logprobs* logprobs = nullptr;
};

// Takes a rank's micro-batches through its chunks, in the order of the pipeline's schedule.
class StageRunner {
 public:
  StageRunner(Backend& backend, Arenas& arenas, const Stage& stage, const Layout& layout,
              MeshGroups& groups, TrainingState& state, Workspace& workspace);

  // Once, when there is memory.
  absl::Status Start(const std::filesystem::path& offload_dir);
  // Null unless activations are offloaded.
  const OffloadStore* offload_store() const { return executors_.front().offload_store(); }
  absl::Status OffloadStatus() const;

  // Runs this rank's share, and leaves its loss on the device. One rank counts each micro-batch.
  absl::StatusOr<Totals> Run(const Dataset& dataset, std::span<const int64_t> samples,
                             const Pass& pass);
  // Whether this rank is that one.
  bool counts() const;
  // Of the last call that trained, as PipelineSchedule's.
  double idle_share() const { return idle_share_; }

  // As Executor's, for a model that is not split.
  Tensor NextLogits(std::span<const int32_t> tokens);

 private:
  // A round, with the samples that this rank loads for it.
  struct Load {
    const Dataset* dataset = nullptr;
    std::vector<int64_t> samples;
    bool is_stand_in = false;
    int64_t least_tokens = 0;
    int64_t message_bytes = 0;

    std::span<const int64_t> members() const {
      return std::span(samples).first(is_stand_in ? 0 : samples.size());
    }
  };

  std::vector<Load> LoadsOf(const Dataset& dataset, const Dataset& stand_ins,
                            std::span<const int64_t> samples) const;
  // Loads a micro-batch for one of the stage's own chunks. `is_last`: of the step.
  void Begin(Executor& executor, int chunk, const Load& load, const Pass& pass, bool is_last);
  absl::Status RunForward(Executor& executor, const Load& load, const Pass& pass);
  absl::Status RunBackward(Executor& executor, const Load& load, const Pass& pass, bool is_last);

  const Stage& stage_;
  const Layout& layout_;
  MeshGroups& groups_;
  TrainingState& state_;
  ActivationMemory memory_;
  StageMessages messages_;
  // One for each slot.
  std::deque<Executor> executors_;
  double idle_share_ = 0;
};

}  // namespace octet
