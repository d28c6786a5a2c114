#pragma once

#include <deque>
#include <vector>

#include "worker/distributed/mesh_groups.h"
#include "worker/distributed/sharded_weights.h"
#include "worker/engine/layout.h"
#include "worker/graph/state.h"
#include "worker/graph/weight_source.h"
#include "worker/optimizers/adamw.h"

namespace octet {

// A rank's share of the weights, their gradients and the optimizer's moments. Each of its replica
// sets is sharded on its own.
class TrainingState final : public WeightSource {
 public:
  TrainingState(Backend& backend, MeshGroups& groups, Arenas& arenas, const ParameterTable& table,
                std::span<const ReplicaSet> sets, const Layout& layout,
                const AdamWSettings& settings);

  // What it would take.
  static Arenas Measure(Backend& backend, const ParameterTable& table,
                        std::span<const ReplicaSet> sets, const Layout& layout);

  // Once, when there is memory.
  void Start();
  AdamW& optimizer() { return optimizer_; }

  Operand Use(ParameterId id, ops::Axis axis) override;
  GradientSink Gradient(ParameterId id) override;
  void MarkFinal(ParameterId id) override;

  // As those of ShardedWeights and ShardedGradients.
  void Expect(std::span<const ParameterId> order);
  void BeginStep(uint64_t key);
  void BeginMicroBatch(bool last, std::span<const ParameterId> order);
  void EndStep();
  absl::Status RefreshWorkingCopies(WeightChange change);

  // These are within the rank's slice, and empty for a parameter of another stage. A shard has the
  // values that the rank updates, or if it is `unique` those of them that no other rank's has.
  Shard StateOf(ParameterId id, StateKind kind, bool unique) const;
  Shard GradientOf(ParameterId id, bool unique) const;
  QuantizedMatrix QuantizedFormOf(ParameterId id) const;

  // Ends a step for the FP8 weights' scales. All ranks call it, and each gets its own weights'.
  absl::StatusOr<Fp8Health> AdvanceScales();

 private:
  // Where a parameter is held: its set, and its place among that set's members, if it has one.
  struct Home {
    size_t set = 0;
    ParameterId member = kNoParameter;
  };

  static std::vector<Home> HomesOf(const ParameterTable& table, std::span<const ReplicaSet> sets);
  std::vector<AdamW::Target> Targets(const ParameterTable& table) const;
  // Those in one set, by their places there.
  std::vector<ParameterId> InSet(size_t set, std::span<const ParameterId> ids) const;
  Depth DepthOf(const Home& home, bool unique) const;

  // Those of `sets_` that are this stage's alone come first.
  size_t own_sets_;
  std::vector<Home> homes_;
  std::deque<ShardedWeights> sets_;
  AdamW optimizer_;
};

}  // namespace octet
