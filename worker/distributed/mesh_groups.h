#pragma once

#include <memory>
#include <vector>

#include "worker/distributed/mesh_place.h"
#include "worker/distributed/process_group.h"
#include "worker/graph/mesh_links.h"

namespace octet {

// A rank's process groups: one for each dimension that splits the model, and one for each of its
// replica sets. Each has a queue of its own, so a transfer waits for none of another group.
class MeshGroups final : public MeshLinks {
 public:
  // Until Connect, each of them is `world`, which will do for measuring memory.
  MeshGroups(ProcessGroup& world, const MeshPlace& place) : world_(world), place_(place) {}

  // Waits for the other ranks.
  absl::Status Connect(std::span<const ReplicaSet> sets);
  // For each group that this adds to the job's own, how many of its members a node has.
  static std::vector<int> NodeMembers(const MeshPlace& place, const DeviceMesh& mesh,
                                      std::span<const ReplicaSet> sets);

  ProcessGroup& world() const { return world_; }
  ProcessGroup& of(Dimension dimension) const { return Or(by_dimension_[dimension]); }
  ProcessGroup& of_replicas(size_t set) const {
    return Or(set < by_set_.size() ? by_set_[set] : nullptr);
  }
  // What they have allocated on the device, the job's own left out.
  int64_t device_bytes() const;

  int size(Dimension dimension) const override { return place_.size(dimension); }
  int index(Dimension dimension) const override { return place_.index(dimension); }
  void Start(Dimension dimension, Collective collective, std::span<const PeerMessage> sent,
             std::span<const PeerMessage> received) override;
  void Await(Dimension dimension) override { of(dimension).Await(started_[dimension]); }
  void AllGather(Dimension dimension, const Tensor& own, const Tensor& all) override;

  // Waits until no transfer of any of them touches memory.
  absl::Status Synchronize();
  // The same, and forgets the transfers so far.
  absl::Status DropTransfers();
  // The transfers since then of all groups but the job's own, summed by their kinds.
  absl::StatusOr<std::vector<Transfer>> TakeTotals();

 private:
  ProcessGroup& Or(ProcessGroup* group) const { return group == nullptr ? world_ : *group; }

  ProcessGroup& world_;
  MeshPlace place_;
  std::vector<std::unique_ptr<ProcessGroup>> groups_;
  ByDimension<ProcessGroup*> by_dimension_;
  std::vector<ProcessGroup*> by_set_;
  ByDimension<ProcessGroup::Ticket> started_;
};

}  // namespace octet
