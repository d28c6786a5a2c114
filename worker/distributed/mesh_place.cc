#include "worker/distributed/mesh_place.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <string>

#include "worker/distributed/strategy.h"

namespace octet {

ReplicaSet ReplicaSet::OfAll(const ParameterTable& table, const DeviceMesh& mesh, int rank) {
  ReplicaSet set = {std::vector<int>(mesh.ranks()), mesh, rank};
  std::iota(set.ranks.begin(), set.ranks.end(), 0);
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) set.members.push_back({id});
  return set;
}

MeshPlace::MeshPlace(const DeviceMesh& mesh, const Parallelism& parallelism, int rank)
    : mesh_(mesh), rank_(rank) {
  using enum Dimension;
  const auto set = [&](Dimension dimension, int size, int stride) {
    sizes_[dimension] = size;
    strides_[dimension] = stride;
    indices_[dimension] = rank / stride % size;
  };
  set(kTensor, parallelism.tensor, 1);
  set(kContext, parallelism.context, parallelism.tensor);
  set(kData, mesh.ranks() / parallelism.ranks(), parallelism.row_shares());
  set(kPipeline, parallelism.pipeline, mesh.ranks() / parallelism.pipeline);
  set(kExpert, parallelism.expert, 1);
}

std::vector<int> MeshPlace::RanksOf(Dimension dimension) const {
  std::vector<int> ranks(size(dimension));
  for (int member = 0; member < size(dimension); ++member)
    ranks[member] = rank_ + (member - index(dimension)) * strides_[dimension];
  return ranks;
}

bool MeshPlace::SpansNodes(Dimension dimension) const {
  const std::vector<int> ranks = RanksOf(dimension);
  return ranks.front() / mesh_.node_ranks != ranks.back() / mesh_.node_ranks;
}

ReplicaSet MeshPlace::Replicas(Dimension dimension, std::span<const int> stages) const {
  const int stride = dimension == Dimension::kData ? 1 : size(dimension);
  ReplicaSet set = {.spans_stages = stages.size() > 1};
  std::vector<std::string> nodes;
  for (const int stage : stages) {
    for (int place = rank_ % stride; place < stage_ranks(); place += stride) {
      const int rank = stage * stage_ranks() + place;
      if (rank == rank_) set.index = static_cast<int>(set.ranks.size());
      set.ranks.push_back(rank);
      nodes.push_back(std::to_string(rank / mesh_.node_ranks));
    }
  }
  set.mesh = std::ssize(nodes) == mesh_.ranks() ? mesh_ : MeshOf(nodes);
  return set;
}

std::vector<ReplicaSet> MeshPlace::ReplicaSets(const ModelPart& part) const {
  // Those that several stages share come last, so that all ranks connect in one order.
  std::map<std::pair<size_t, Dimension>, ReplicaSet> sets;
  for (ParameterId id = 0; id < std::ssize(part.splits); ++id) {
    const auto& [dimension, slices] = part.splits[id];
    const std::vector<int>& stages = part.stages[id];
    if (std::ranges::count(stages, index(Dimension::kPipeline)) == 0) continue;
    const auto [entry, is_new] = sets.try_emplace({stages.size(), dimension});
    if (is_new) entry->second = Replicas(dimension, stages);
    entry->second.members.push_back({id, slices.empty() ? nullptr : &slices[index(dimension)]});
  }
  std::vector<ReplicaSet> ordered;
  ordered.reserve(sets.size());
  for (auto& [key, set] : sets) ordered.push_back(std::move(set));
  return ordered;
}

}  // namespace octet
