#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "worker/distributed/mesh_groups.h"
#include "worker/engine/activation_memory.h"
#include "worker/engine/micro_batch.h"
#include "worker/engine/workspace.h"
#include "worker/graph/weight_source.h"
#include "worker/objectives/objective.h"
#include "worker/offload/offload_store.h"

namespace octet {

// A loader for the stage's micro-batches, in the workspace's memory.
MicroBatchLoader LoaderFor(Backend& backend, Arenas& arenas, const Stage& stage,
                           const Workspace& workspace);

// Replays programs for one micro-batch at a time: it gives each op's symbols their memory, and runs
// it. It owns all that the micro-batch needs between its forward and its backward pass.
class Executor {
 public:
  // `slot` is its place among the stage's passes in flight.
  Executor(Backend& backend, Arenas& arenas, const Stage& stage, const Layout& layout,
           MeshGroups& groups, WeightSource& weights, Workspace& workspace,
           const ActivationMemory& memory, int slot);

  // Once, when there is memory.
  absl::Status Start(const std::filesystem::path& offload_dir);
  // Null unless something is offloaded.
  const OffloadStore* offload_store() const { return store_.get(); }

  // `chunk` counts the stage's own. `least_tokens` is as in MicroBatchLoader::Load.
  void Load(int chunk, const Dataset& dataset, std::span<const int64_t> samples,
            const StepNoise& noise, int64_t least_tokens = 0) {
    chunk_ = chunk;
    batch_ = loader_.Load(dataset, samples, noise, least_tokens);
  }
  // For the next pass, in a pipeline.
  void SetBoxes(void* inbox, void* outbox) {
    batch_[BatchInput::kInbox].data = inbox;
    batch_[BatchInput::kOutbox].data = outbox;
  }
  const Programs& programs() const { return stage_.chunks[chunk_]; }
  const MicroBatch& batch() const { return batch_; }

  // In the model's last chunk, Evaluate and Backward add the micro-batch's losses to the
  // workspace's sum, and Evaluate its hits.
  void Evaluate();
  // Runs forward on `tokens`, in place of a loaded micro-batch. Returns the logits of the token
  // that follows them, which are good until the next call.
  Tensor NextLogits(std::span<const int32_t> tokens);
  void Forward();
  // The gradients are those of the losses times `loss_scale`.
  void Backward(float loss_scale);
  // As Evaluate and Backward, but they add each sample's log-probabilities to `logprobs`, and
  // Backward's loss is the objective's. `samples` are those that were loaded, or none for a
  // stand-in.
  absl::Status Evaluate(std::span<const int64_t> samples, Logprobs& logprobs);
  absl::Status Backward(float loss_scale, const Objective& objective,
                        std::span<const int64_t> samples, Logprobs& logprobs);

 private:
  class Binder;

  const ActivationMemory::Plans& plans() const { return memory_.plans(chunk_); }
  void Replay(const Program& program, const BufferPlan& plan, int begin, int end, float loss_scale);
  // Waits for the loss's op, which has just been run.
  absl::Status ReadLogprobs(const Binder& binder, const Node& loss,
                            std::span<const int64_t> samples, Logprobs& logprobs);
  void Offload(const OffloadStep& step, const Binder& binder);

  Backend& backend_;
  const Stage& stage_;
  MeshGroups& groups_;
  WeightSource& weights_;
  Workspace& workspace_;
  int slot_;
  bool to_disk_;
  RowCounts capacity_;
  MicroBatchLoader loader_;
  const ActivationMemory& memory_;
  std::unique_ptr<OffloadStore> store_;
  // By symbol.
  std::map<int, OffloadStore::Arrival> arrivals_;
  int chunk_ = 0;
  MicroBatch batch_;
};

}  // namespace octet
