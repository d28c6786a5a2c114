#pragma once

#include <map>
#include <memory>
#include <vector>

#include "kernels/device/communicator.h"

namespace gloo {
class Context;
}

namespace octet::cpu {

// TCP connections between each two members of a group. Gloo's exceptions stop here.
class GlooGroup {
 public:
  // One for each group of the membership. A group of one has no connection.
  static absl::StatusOr<std::vector<GlooGroup>> ConnectAll(const Membership& membership);

  int size() const { return static_cast<int>(group_.ranks.size()); }
  int index() const { return group_.index; }

  // As Communicator::SendAndReceive. An error names the rank that it met.
  absl::Status Exchange(std::span<const PeerMessage> sent, std::span<const PeerMessage> received);
  // Makes the other members fail at once, where they would wait for their time-out.
  void Close();

 private:
  Membership::Group group_;
  std::shared_ptr<gloo::Context> context_;
  // By member: how many messages have gone each way, which is the next one's slot.
  std::map<int, uint64_t> sent_;
  std::map<int, uint64_t> received_;
};

}  // namespace octet::cpu
