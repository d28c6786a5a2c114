#pragma once

#include <span>

#include "kernels/device/communicator.h"
#include "kernels/device/tensor.h"
#include "worker/graph/parallelism.h"

namespace octet {

// A reduce-scatter is an all-to-all whose parts are then summed.
enum class Collective : uint8_t { kAllGather, kReduceScatter, kAllToAll, kSendReceive };

// How a program's ops reach the other ranks of their tensor, context or expert group.
class MeshLinks {
 public:
  virtual ~MeshLinks() = default;

  virtual int size(Dimension dimension) const = 0;
  // This rank's place in the group.
  virtual int index(Dimension dimension) const = 0;

  // The messages travel after the ops so far, and beside those that come before Await.
  virtual void Start(Dimension dimension, Collective collective, std::span<const PeerMessage> sent,
                     std::span<const PeerMessage> received) = 0;
  virtual void Await(Dimension dimension) = 0;
  // Fills `all` with each member's `own`, one below the other. `own` may be in its place there.
  virtual void AllGather(Dimension dimension, const Tensor& own, const Tensor& all) = 0;
};

}  // namespace octet
