#include "worker/distributed/mesh_groups.h"

#include <algorithm>
#include <cstring>
#include <map>

namespace octet {
namespace {

bool HasGroup(const MeshPlace& place, Dimension dimension) {
  return dimension != Dimension::kData && place.size(dimension) > 1;
}

// How long a transfer took on one member. Those of one channel are in the same order on all.
struct Duration {
  // The other member of a pair, or -1 less the number of a group of the mesh.
  int32_t channel = 0;
  float seconds = 0;
};

int32_t ChannelOf(const Transfer& transfer) {
  return transfer.peer >= 0 ? transfer.peer : -1 - transfer.group;
}

// The member that came last waited for nobody, so its time is the transfer's.
absl::Status TakeOutLateness(ProcessGroup& group, std::vector<Transfer>& transfers) {
  std::vector<Duration> own;
  std::map<int32_t, std::vector<Transfer*>> channels;
  for (Transfer& transfer : transfers) {
    own.push_back({ChannelOf(transfer), static_cast<float>(transfer.seconds)});
    channels[ChannelOf(transfer)].push_back(&transfer);
  }
  OCTET_ASSIGN_OR_RETURN(
      const std::vector<std::string> messages,
      ExchangeTexts(group, {reinterpret_cast<char*>(own.data()), std::span(own).size_bytes()}));
  const DeviceMesh& mesh = group.mesh();
  for (int member = 0; member < mesh.ranks(); ++member) {
    std::map<int32_t, size_t> seen;
    for (size_t at = 0; at < messages[member].size(); at += sizeof(Duration)) {
      Duration theirs;
      std::memcpy(&theirs, &messages[member][at], sizeof(theirs));
      const int among = -1 - theirs.channel;
      const bool is_shared =
          theirs.channel >= 0
              ? theirs.channel == group.rank()
              : mesh.Member(among, group.rank(), mesh.IndexInGroup(among, member)) == member;
      if (!is_shared) continue;
      const int32_t channel = theirs.channel >= 0 ? member : theirs.channel;
      Transfer& transfer = *channels.at(channel).at(seen[channel]++);
      const double late = std::max(0.0, transfer.seconds - theirs.seconds);
      transfer.seconds -= late;
      transfer.late_seconds += late;
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<int> MeshGroups::NodeMembers(const MeshPlace& place, const DeviceMesh& mesh,
                                         std::span<const ReplicaSet> sets) {
  std::vector<int> members;
  const auto add = [&](const std::vector<int>& ranks) {
    const auto node = [&](int rank) { return rank / mesh.node_ranks; };
    members.push_back(static_cast<int>(std::ranges::count(ranks, node(ranks.front()), node)));
  };
  for (const Dimension dimension : kDimensions) {
    if (HasGroup(place, dimension)) add(place.RanksOf(dimension));
  }
  for (const ReplicaSet& set : sets) {
    if (set.mesh.ranks() > 1 && (sets.size() > 1 || set.mesh.ranks() < mesh.ranks()))
      add(set.ranks);
  }
  return members;
}

absl::Status MeshGroups::Connect(std::span<const ReplicaSet> sets) {
  for (const Dimension dimension : kDimensions) {
    if (!HasGroup(place_, dimension)) continue;
    const int members = size(dimension);
    const DeviceMesh mesh =
        place_.SpansNodes(dimension) ? DeviceMesh{1, members} : DeviceMesh{members, 1};
    OCTET_ASSIGN_OR_RETURN(groups_.emplace_back(),
                           world_.Subgroup(dimension, place_.RanksOf(dimension), mesh));
    by_dimension_[dimension] = groups_.back().get();
  }
  for (const ReplicaSet& set : sets) {
    if (sets.size() == 1 && set.mesh.ranks() == world_.mesh().ranks()) break;
    OCTET_ASSIGN_OR_RETURN(groups_.emplace_back(),
                           world_.Subgroup(Dimension::kData, set.ranks, set.mesh));
    by_set_.push_back(groups_.back().get());
  }
  return absl::OkStatus();
}

int64_t MeshGroups::device_bytes() const {
  int64_t bytes = 0;
  for (const auto& group : groups_) bytes += group->device_bytes();
  return bytes;
}

void MeshGroups::Start(Dimension dimension, Collective collective,
                       std::span<const PeerMessage> sent, std::span<const PeerMessage> received) {
  ProcessGroup& group = of(dimension);
  group.FollowBackend();
  group.SendAndReceive(collective, sent, received);
  started_[dimension] = group.Mark();
}

void MeshGroups::AllGather(Dimension dimension, const Tensor& own, const Tensor& all) {
  ProcessGroup& group = of(dimension);
  group.FollowBackend();
  group.AllGather(group.only_group(), own.data, all.data, own.bytes());
  group.Await(group.Mark());
}

absl::Status MeshGroups::Synchronize() {
  absl::Status status = world_.Synchronize();
  for (const auto& group : groups_) status.Update(group->Synchronize());
  return status;
}

absl::Status MeshGroups::DropTransfers() {
  absl::Status status = world_.TakeTransfers().status();
  for (const auto& group : groups_) status.Update(group->TakeTransfers().status());
  return status;
}

absl::StatusOr<std::vector<Transfer>> MeshGroups::TakeTotals() {
  std::vector<Transfer> totals;
  for (const auto& group : groups_) {
    OCTET_ASSIGN_OR_RETURN(std::vector<Transfer> transfers, group->TakeTransfers());
    OCTET_RETURN_IF_ERROR(TakeOutLateness(*group, transfers));
    for (const Transfer& transfer : transfers) {
      // A barrier carries nothing.
      if (transfer.bytes_sent > 0 || transfer.peer >= 0) AddToTotals(transfer, totals);
    }
  }
  return totals;
}

}  // namespace octet
