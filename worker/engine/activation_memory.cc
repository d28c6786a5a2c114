#include "worker/engine/activation_memory.h"

#include <algorithm>

namespace octet {

ActivationMemory::ActivationMemory(Arenas& arenas, const Stage& stage, const RowCounts& capacity,
                                   const MemoryPolicy& policy)
    : slots_(stage.in_flight) {
  int64_t temporary_bytes = 0;
  int64_t evaluation_bytes = 0;
  for (const Programs& programs : stage.chunks) {
    const auto& [training, evaluation] =
        plans_.emplace_back(Plans{PlanBuffers(programs.training, capacity, policy.offload_saving),
                                  PlanBuffers(programs.evaluation, capacity, 0)});
    saved_bytes_ = std::max(saved_bytes_, training.saved_bytes);
    offloaded_bytes_ = std::max(offloaded_bytes_, training.offloaded_bytes);
    temporary_bytes = std::max(temporary_bytes, training.temporary_bytes);
    evaluation_bytes = std::max(evaluation_bytes, evaluation.temporary_bytes);
  }

  arenas.Labelled(kActivationsPart);
  if (policy.to_disk) {
    arenas.disk_bytes += slots_ * offloaded_bytes_;
  } else {
    host_ = static_cast<char*>(arenas.host.TakeBytes(slots_ * offloaded_bytes_));
  }
  // One run of memory, counted in two parts.
  device_ = static_cast<char*>(arenas.device.TakeBytes(slots_ * saved_bytes_));
  arenas.Labelled(kWorkspacePart)
      .device.TakeBytes(std::max(temporary_bytes, evaluation_bytes - slots_ * saved_bytes_));
}

char* ActivationMemory::AddressOf(const BufferPlan& plan, int symbol, int slot) const {
  const int64_t offset = plan.offsets[symbol];
  const auto is_evaluation = [&](const Plans& each) { return &each.evaluation == &plan; };
  if (std::ranges::any_of(plans_, is_evaluation)) return device_ + offset;
  if (offset < plan.saved_bytes) return device_ + slot * saved_bytes_ + offset;
  return device_ + slots_ * saved_bytes_ + offset - plan.saved_bytes;
}

}  // namespace octet
