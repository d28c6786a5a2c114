#pragma once

#include <array>
#include <map>
#include <vector>

#include "worker/distributed/mesh_groups.h"
#include "worker/engine/stage.h"
#include "worker/offload/arenas.h"
#include "worker/parallel/schedule.h"

namespace octet {

// The activations and gradients that a stage passes to and gets from its neighbours, and the
// buffers in which they travel while it computes.
class StageMessages {
 public:
  StageMessages(Arenas& arenas, const Stage& stage, const Layout& layout, const DeviceInfo& device);

  // Of the message for a micro-batch of so many tokens and sequences.
  int64_t BytesFor(int64_t tokens, int64_t sequences) const;

  // These two start a task of the schedule.
  void Receive(ProcessGroup& stages, const StageTask& task, int64_t bytes);
  // From the last outbox.
  void Send(ProcessGroup& stages, const StageTask& task, int64_t bytes);

  // For the ops that come before the next call of any of these. Null if the pass has no input.
  void* TakeInbox(ProcessGroup& stages, const ChunkPass& pass);
  void* NextOutbox(ProcessGroup& stages);

 private:
  struct Box {
    void* buffer = nullptr;
    // When its transfer is done.
    ProcessGroup::Ticket done = 0;
  };

  const Stage& stage_;
  const DeviceInfo& device_;
  int64_t row_bytes_;
  std::vector<void*> free_inboxes_;
  std::map<ChunkPass, Box> inboxes_;
  std::array<Box, 2> outboxes_;
  size_t sent_ = 0;
};

}  // namespace octet
