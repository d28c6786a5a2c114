#include "worker/engine/stage_messages.h"

namespace octet {

StageMessages::StageMessages(Arenas& arenas, const Stage& stage, const Layout& layout,
                             const DeviceInfo& device)
    : stage_(stage),
      device_(device),
      row_bytes_(stage.part->boundary_width * SizeOf(layout.precision.activations)) {
  if (layout.parallelism.pipeline == 1) return;
  Arena& arena = arenas.Labelled(kBuffersPart).device;
  const int64_t bytes = BytesFor(layout.tokens, layout.samples);
  const int inboxes =
      PipelineSchedule::MostInputs(layout.parallelism, stage.place.index(Dimension::kPipeline));
  for (int i = 0; i < inboxes; ++i) free_inboxes_.push_back(arena.TakeBytes(bytes));
  for (Box& outbox : outboxes_) outbox.buffer = arena.TakeBytes(bytes);
}

int64_t StageMessages::BytesFor(int64_t tokens, int64_t sequences) const {
  const int64_t routing = 2 * sequences * stage_.graph.forward.experts.count * SizeOf(DType::kF32);
  return stage_.RowsFor(tokens, device_).tokens * row_bytes_ + routing;
}

void StageMessages::Receive(ProcessGroup& stages, const StageTask& task, int64_t bytes) {
  void* const buffer = free_inboxes_.at(free_inboxes_.size() - 1);
  free_inboxes_.pop_back();
  stages.FollowBackend();
  stages.SendAndReceive(Collective::kSendReceive, {}, {{{task.stage, buffer, bytes}}});
  inboxes_[task.pass] = {buffer, stages.Mark()};
}

void StageMessages::Send(ProcessGroup& stages, const StageTask& task, int64_t bytes) {
  Box& outbox = outboxes_[sent_++ % outboxes_.size()];
  stages.FollowBackend();
  stages.SendAndReceive(Collective::kSendReceive, {{{task.stage, outbox.buffer, bytes}}}, {});
  outbox.done = stages.Mark();
}

void* StageMessages::TakeInbox(ProcessGroup& stages, const ChunkPass& pass) {
  const auto entry = inboxes_.extract(pass);
  if (entry.empty()) return nullptr;
  stages.Await(entry.mapped().done);
  return free_inboxes_.emplace_back(entry.mapped().buffer);
}

void* StageMessages::NextOutbox(ProcessGroup& stages) {
  const Box& outbox = outboxes_[sent_ % outboxes_.size()];
  stages.Await(outbox.done);
  return outbox.buffer;
}

}  // namespace octet
