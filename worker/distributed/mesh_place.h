#pragma once

#include <span>
#include <vector>

#include "worker/distributed/device_mesh.h"
#include "worker/parallel/model_part.h"

namespace octet {

// The ranks that hold the same values of some parameters, over which a strategy shards those.
struct ReplicaSet {
  struct Member {
    ParameterId id = kNoParameter;
    // Null: all of it.
    const Slice* slice = nullptr;
  };

  // One of all ranks and all parameters.
  static ReplicaSet OfAll(const ParameterTable& table, const DeviceMesh& mesh, int rank);

  std::vector<int> ranks;
  // How they lie on the nodes, and this rank's place among them.
  DeviceMesh mesh;
  int index = 0;
  std::vector<Member> members;
  // As for an embedding that is tied to the head.
  bool spans_stages = false;
};

// Where a rank is in each dimension. The ranks of a tensor group follow each other, then come the
// context groups, the data-parallel copies and the pipeline's stages. So the more that a group
// sends, the likelier it is to lie within a node. An expert group is a run of a stage's ranks.
class MeshPlace {
 public:
  MeshPlace(const DeviceMesh& mesh, const Parallelism& parallelism, int rank);

  int size(Dimension dimension) const { return sizes_[dimension]; }
  int index(Dimension dimension) const { return indices_[dimension]; }
  const ByDimension<int>& indices() const { return indices_; }
  int stage_ranks() const { return strides_[Dimension::kPipeline]; }

  // The rank's group.
  std::vector<int> RanksOf(Dimension dimension) const;
  bool SpansNodes(Dimension dimension) const;

  // Those that have members. They point into `part`.
  std::vector<ReplicaSet> ReplicaSets(const ModelPart& part) const;

 private:
  // Of the ranks in `stages` that have this one's place in the dimension.
  ReplicaSet Replicas(Dimension dimension, std::span<const int> stages) const;

  DeviceMesh mesh_;
  int rank_;
  ByDimension<int> sizes_;
  ByDimension<int> strides_;
  ByDimension<int> indices_;
};

}  // namespace octet
