#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/device/wire.h"

namespace octet {

// Where ranks leave notes for each other before, and apart from, their own connections. Safe to
// use from many threads.
class Store {
 public:
  virtual ~Store() = default;

  virtual void Set(const std::string& key, const std::string& value) = 0;
  // Waits until some rank has set the key. Nothing if none has in time.
  virtual std::optional<std::string> Get(const std::string& key,
                                         std::chrono::milliseconds timeout) = 0;
};

// A rank's place among the others, and how to reach them.
struct Membership {
  struct Group {
    // The same on all its members, and on no other group.
    std::string name;
    std::vector<int> ranks;
    // This rank's place in `ranks`.
    int index = 0;
  };

  std::vector<Group> groups;
  Store* store = nullptr;
  // Gloo listens on the interface, or else on the address. NCCL reads NCCL_SOCKET_IFNAME.
  std::string interface;
  std::string address;
  std::chrono::milliseconds timeout{};
  // Called from another thread when a collective has failed in a way that leaves the device
  // blocked. It must end the process, which is the only abort that cannot hang.
  std::function<void(const absl::Status&)> give_up;
  // Set once a transfer has failed. A rank's communicators share it, so that they do not each wait
  // for their time-out in turn.
  std::shared_ptr<std::atomic<bool>> broken = std::make_shared<std::atomic<bool>>(false);
};

// Bytes on their way to or from one member of a group, which may be this rank.
struct PeerMessage {
  int member = 0;
  void* data = nullptr;
  int64_t bytes = 0;
};

// A queue of transfers that runs beside a back end's ops, in the order of its calls. All members
// of a group must call the same collectives in the same order. The first failure is kept, later
// work is dropped, and Synchronize returns it.
class Communicator {
 public:
  // A point in the queue. Later points are greater, and 0 is before all work.
  using Ticket = int64_t;

  virtual ~Communicator() = default;

  // What is queued from now on waits for the ops that the back end has been given so far.
  virtual void FollowBackend() = 0;
  virtual Ticket Mark() = 0;
  // The back end's later ops wait until the queue has reached the ticket.
  virtual void Await(Ticket ticket) = 0;
  virtual absl::Status Synchronize() = 0;

  // `group` indexes Membership::groups and has several members. `receive` gets `bytes` from each
  // member, in their order.
  // All get the same from this rank. `send` may be this rank's own part of `receive`.
  virtual void AllGather(int group, const void* send, void* receive, int64_t bytes) = 0;
  // Member i gets those at `send` + i * `stride`.
  virtual void AllToAll(int group, const void* send, int64_t stride, void* receive,
                        int64_t bytes) = 0;
  // Only the members that are named take part. A member receives messages from another in the order
  // in which that one sends them.
  virtual void SendAndReceive(int group, std::span<const PeerMessage> sent,
                              std::span<const PeerMessage> received) = 0;

  virtual void Pack(const PackArgs& args) = 0;
  virtual void Unpack(const UnpackArgs& args) = 0;

  // After Synchronize: for each collective since the last call, the seconds from when this rank
  // was ready for it to its end.
  virtual std::vector<float> TakeSeconds() = 0;
};

}  // namespace octet
