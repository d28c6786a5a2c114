#pragma once

#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/status.h"
#include "kernels/device/backend.h"
#include "worker/distributed/device_mesh.h"
#include "worker/distributed/step_timing.h"
#include "worker/offload/timeline.h"

namespace octet {

// Whether a collective or the rendezvous broke or timed out, which may be another rank's fault.
bool IsCollectiveFailure(const absl::Status& status);

// One rank's link to the others of its job, which keeps account of bytes and time. All ranks must
// make the same calls in the same order.
class ProcessGroup {
 public:
  using Ticket = Communicator::Ticket;

  static constexpr int64_t kExchangeBytes = 8 << 20;
  static constexpr int64_t kSubgroupExchangeBytes = 1 << 20;

  // A rank that is alone.
  explicit ProcessGroup(Backend& backend)
      : backend_(backend), timeline_(std::make_shared<Timeline>(backend)) {}
  // Waits for the others. The groups of `membership` are filled in here.
  static absl::StatusOr<std::unique_ptr<ProcessGroup>> Join(Backend& backend,
                                                            const DeviceMesh& mesh, int rank,
                                                            Membership membership);
  // A group of some of these ranks, which all make this call and lie on the nodes as `mesh` says.
  // It has a queue of its own, and this group's timeline.
  absl::StatusOr<std::unique_ptr<ProcessGroup>> Subgroup(Dimension dimension,
                                                         const std::vector<int>& ranks,
                                                         const DeviceMesh& mesh);

  const DeviceMesh& mesh() const { return mesh_; }
  int rank() const { return rank_; }
  bool alone() const { return mesh_.ranks() == 1; }
  // What it has allocated on the device.
  int64_t device_bytes() const { return alone() ? 0 : exchange_bytes_; }
  Timeline& timeline() { return *timeline_; }
  // Of a mesh that is one node, or has one rank on each.
  int only_group() const { return mesh_.nodes > 1 ? 1 : 0; }

  // Waits for all work, and returns every rank's `own`, by rank. They must be of one size.
  absl::StatusOr<std::vector<std::string>> ExchangeBytes(std::string_view own);
  // The same for plain values, end to end.
  template <typename T>
  absl::StatusOr<std::vector<T>> Exchange(std::span<const T> own) {
    static_assert(std::is_trivially_copyable_v<T>);
    OCTET_ASSIGN_OR_RETURN(
        const std::vector<std::string> parts,
        ExchangeBytes({reinterpret_cast<const char*>(own.data()), own.size_bytes()}));
    std::vector<T> all(own.size() * parts.size());
    for (size_t i = 0; i < parts.size(); ++i) {
      std::memcpy(all.data() + i * own.size(), parts[i].data(), own.size_bytes());
    }
    return all;
  }
  template <typename T>
  absl::StatusOr<std::vector<T>> ExchangeOne(const T& own) {
    return Exchange(std::span<const T>(&own, 1));
  }

  // This rank's flags ride on every exchange from now on, so that agreeing on them costs no wait of
  // its own. All ranks must have some, and they outlive the process group.
  void Carry(const std::atomic<uint32_t>& flags) { own_flags_ = &flags; }
  // Those that some rank had set at the last exchange.
  uint32_t flags() const { return alone() && own_flags_ != nullptr ? own_flags_->load() : flags_; }

  // Waits for the transfers since the last call, other than exchanges, and returns them.
  absl::StatusOr<std::vector<Transfer>> TakeTransfers();
  // Waits until no transfer touches memory.
  absl::Status Synchronize();

  // As Communicator's. A rank that is alone has only Await, which then does nothing.
  void FollowBackend() { communicator_->FollowBackend(); }
  Ticket Mark();
  void Await(Ticket ticket);
  void AllGather(int group, const void* send, void* receive, int64_t bytes);
  void AllToAll(int group, const void* send, int64_t stride, void* receive, int64_t bytes);
  // In the only group. Under kSendReceive there is one message, and otherwise all members take
  // part.
  void SendAndReceive(Collective collective, std::span<const PeerMessage> sent,
                      std::span<const PeerMessage> received);
  // Later ops wait until all members have come this far.
  void Barrier();
  void Pack(const PackArgs& args) { communicator_->Pack(args); }
  void Unpack(const UnpackArgs& args) { communicator_->Unpack(args); }

 private:
  // `ranks` are the members' numbers in the job.
  absl::Status Connect(const std::string& name, std::span<const int> ranks);
  void Note(Collective collective, int group, int64_t bytes_sent, int peer = -1);
  absl::Status ExchangePiece(std::string_view own, std::vector<std::string>& all);

  Backend& backend_;
  DeviceMesh mesh_;
  int rank_ = 0;
  Dimension dimension_ = Dimension::kData;
  std::shared_ptr<Timeline> timeline_;
  // Without its groups.
  Membership membership_;
  // How often each set of ranks has made a subgroup.
  std::map<std::vector<int>, int> subgroups_;
  int64_t exchange_bytes_ = kExchangeBytes;
  DeviceMemory exchange_buffer_;
  std::unique_ptr<Communicator> communicator_;
  const std::atomic<uint32_t>* own_flags_ = nullptr;
  uint32_t flags_ = 0;
  bool overlaps_ = true;
  Ticket awaited_ = 0;
  // The first `timed_` have their seconds.
  std::vector<Transfer> transfers_;
  size_t timed_ = 0;
};

// As ProcessGroup::ExchangeBytes, for texts of any sizes.
absl::StatusOr<std::vector<std::string>> ExchangeTexts(ProcessGroup& world, std::string own);

}  // namespace octet
