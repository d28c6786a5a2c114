#include "worker/engine/training_state.h"

#include <algorithm>
#include <optional>

namespace octet {
namespace {

int LastLinearLayer(const ParameterTable& table, std::span<const ReplicaSet> sets) {
  int last = 0;
  for (const ReplicaSet& set : sets) {
    for (const auto& [id, slice] : set.members) {
      if (table.all[id].kind == ParameterKind::kMatrix) last = std::max(last, table.all[id].layer);
    }
  }
  return last;
}

std::deque<ShardedWeights> WeightsOf(Backend& backend, MeshGroups& groups, Arenas& arenas,
                                     const ParameterTable& table, std::span<const ReplicaSet> sets,
                                     const Layout& layout) {
  const int first_transposed_layer = LastLinearLayer(table, sets) + 1 - layout.transposed_layers;
  std::deque<ShardedWeights> weights;
  for (const ReplicaSet& set : sets) {
    weights.emplace_back(backend, groups.of_replicas(weights.size()), arenas,
                         Placements(table, set, layout.precision, layout.sharding, layout.offload),
                         first_transposed_layer);
  }
  return weights;
}

}  // namespace

TrainingState::TrainingState(Backend& backend, MeshGroups& groups, Arenas& arenas,
                             const ParameterTable& table, std::span<const ReplicaSet> sets,
                             const Layout& layout, const AdamWSettings& settings)
    : own_sets_(std::ranges::count(sets, false, &ReplicaSet::spans_stages)),
      homes_(HomesOf(table, sets)),
      sets_(WeightsOf(backend, groups, arenas, table, sets, layout)),
      optimizer_(backend, groups.world().timeline(), arenas, Targets(table),
                 layout.precision.moments, layout.offload.optimizer, settings) {}

Arenas TrainingState::Measure(Backend& backend, const ParameterTable& table,
                              std::span<const ReplicaSet> sets, const Layout& layout) {
  Arenas counters;
  ProcessGroup alone(backend);
  MeshGroups groups(alone, MeshPlace({}, {}, 0));
  const TrainingState unbacked(backend, groups, counters, table, sets, layout, {});
  return counters;
}

std::vector<TrainingState::Home> TrainingState::HomesOf(const ParameterTable& table,
                                                        std::span<const ReplicaSet> sets) {
  std::vector<Home> homes(table.all.size());
  for (size_t set = 0; set < sets.size(); ++set) {
    for (ParameterId member = 0; member < std::ssize(sets[set].members); ++member)
      homes[sets[set].members[member].id] = {set, member};
  }
  return homes;
}

// One that is frozen or elsewhere has an empty target, so that the others keep their numbers.
std::vector<AdamW::Target> TrainingState::Targets(const ParameterTable& table) const {
  std::vector<AdamW::Target> targets(table.all.size());
  for (ParameterId id = 0; id < std::ssize(targets); ++id) {
    if (!table.all[id].trained) continue;
    const Shard master = StateOf(id, StateKind::kWeight, /*unique=*/false);
    const auto [set, member] = homes_[id];
    targets[id] = {master.values,
                   GradientOf(id, /*unique=*/false).values,
                   master.offset,
                   table.all[id].is_replicated(),
                   !table.all[id].is_vector(),
                   member == kNoParameter ? nullptr : sets_[set].ScaleToMeasure(member)};
  }
  return targets;
}

void TrainingState::Start() {
  for (ShardedWeights& set : sets_) set.Start();
  optimizer_.Start();
}

Operand TrainingState::Use(ParameterId id, ops::Axis axis) {
  return sets_[homes_[id].set].Use(homes_[id].member, axis);
}

GradientSink TrainingState::Gradient(ParameterId id) {
  return sets_[homes_[id].set].gradients().Sink(homes_[id].member);
}

void TrainingState::MarkFinal(ParameterId id) {
  sets_[homes_[id].set].gradients().MarkFinal(homes_[id].member);
}

std::vector<ParameterId> TrainingState::InSet(size_t set, std::span<const ParameterId> ids) const {
  std::vector<ParameterId> members;
  for (const ParameterId id : ids) {
    if (homes_[id].set == set) members.push_back(homes_[id].member);
  }
  return members;
}

void TrainingState::Expect(std::span<const ParameterId> order) {
  for (size_t set = 0; set < sets_.size(); ++set) sets_[set].Expect(InSet(set, order));
}

void TrainingState::BeginStep(uint64_t key) {
  for (ShardedWeights& set : sets_) set.gradients().BeginStep(key);
}

// A sum with another stage waits for EndStep. Until then that stage needs this one's messages, and
// a collective that waits for it may hold up the launch of the kernels that make them.
void TrainingState::BeginMicroBatch(bool last, std::span<const ParameterId> order) {
  for (size_t set = 0; set < sets_.size(); ++set)
    sets_[set].gradients().BeginMicroBatch(last && set < own_sets_, InSet(set, order));
}

void TrainingState::EndStep() {
  for (ShardedWeights& set : sets_) set.gradients().EndStep();
}

absl::Status TrainingState::RefreshWorkingCopies(WeightChange change) {
  for (ShardedWeights& set : sets_) OCTET_RETURN_IF_ERROR(set.RefreshWorkingCopies(change));
  return absl::OkStatus();
}

Depth TrainingState::DepthOf(const Home& home, bool unique) const {
  return unique ? kOverAll : sets_[home.set].placement(home.member).depths.optimizer;
}

Shard TrainingState::StateOf(ParameterId id, StateKind kind, bool unique) const {
  if (homes_[id].member == kNoParameter) return {};
  const Home& home = homes_[id];
  const Shard master = sets_[home.set].Master(home.member, DepthOf(home, unique));
  if (kind == StateKind::kWeight) return master;
  const Shard moment = {
      kind == StateKind::kFirstMoment ? optimizer_.first_moment(id) : optimizer_.second_moment(id),
      StateOf(id, StateKind::kWeight, /*unique=*/false).offset};
  return moment.Within(master.offset, master.end());
}

Shard TrainingState::GradientOf(ParameterId id, bool unique) const {
  if (homes_[id].member == kNoParameter) return {};
  const Home& home = homes_[id];
  return sets_[home.set].gradients().Sum(home.member, DepthOf(home, unique));
}

QuantizedMatrix TrainingState::QuantizedFormOf(ParameterId id) const {
  if (homes_[id].member == kNoParameter) return {};
  return sets_[homes_[id].set].placement(homes_[id].member).quantized;
}

absl::StatusOr<Fp8Health> TrainingState::AdvanceScales() {
  std::optional<Fp8Health> health;
  for (ShardedWeights& set : sets_) {
    if (set.scales().history().empty()) continue;
    OCTET_ASSIGN_OR_RETURN(const Fp8Health own, set.AdvanceScales());
    health = health ? health->Worse(own) : own;
  }
  return health.value_or(Fp8Health{});
}

}  // namespace octet
