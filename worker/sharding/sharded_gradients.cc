#include "worker/sharding/sharded_gradients.h"

#include <utility>

namespace octet {
namespace {

// Keeps each vector on the arena's alignment.
constexpr int64_t kVectorMultiple = 64;

int64_t VectorValues(const Placements& placements) {
  int64_t values = 0;
  for (const Placement& placement : placements.all) {
    if (placement.is_vector) values += RoundUp(placement.size(), kVectorMultiple);
  }
  return Resharder::Padded(placements.grid, values);
}

}  // namespace

ShardedGradients::ShardedGradients(Backend& backend, Gang& gang, Resharder& resharder, Arena& arena,
                                   const Placements& placements)
    : backend_(backend),
      gang_(gang),
      resharder_(resharder),
      placements_(placements),
      vectors_(arena.Take(DType::kF32, 1, VectorValues(placements))) {
  const Precision& precision = placements.precision;
  int64_t vector_offset = 0;
  int64_t slot_values = 0;
  for (const Placement& placement : placements.all) {
    if (placement.is_vector) {
      entries_.push_back({vectors_.Values(vector_offset, placement.size())});
      vector_offset += RoundUp(placement.size(), kVectorMultiple);
      continue;
    }
    const Depth depth = placement.depths.gradients;
    entries_.push_back(
        {arena.Take(precision.gradients, 1, placement.padded / placements.grid.Shards(depth))});
    if (depth != kWhole) slot_values = std::max(slot_values, placement.padded);
  }
  // Nothing accumulates in a slot, so it need not be wider than what is sent from it.
  const DType dtype = precision.communication == DType::kF32 ? precision.gradients : DType::kBF16;
  for (Slot& slot : slots_) slot.room = arena.Take(dtype, 1, slot_values);
}

void ShardedGradients::Start() { backend_.Zero(vectors_); }

void ShardedGradients::BeginStep() {
  for (Entry& entry : entries_) entry.has_sum = false;
}

GradientSink ShardedGradients::Sink(ParameterId id) {
  const Placement& placement = placements_.all[id];
  Entry& entry = entries_[id];
  GradientSink sink;
  if (placement.depths.gradients == kWhole) {
    sink = {entry.sum, std::exchange(entry.has_sum, true)};
  } else {
    sink.accumulate = entry.slot != nullptr;
    if (entry.slot == nullptr) entry.slot = &slots_[next_slot_++ % slots_.size()];
    gang_.Await(entry.slot->free);
    sink.tensor = entry.slot->room;
  }
  if (!sink.accumulate && placement.padded > placement.size()) {
    backend_.Zero(sink.tensor.Values(placement.size(), placement.padded - placement.size()));
  }
  return {placement.Shaped(sink.tensor), sink.accumulate};
}

void ShardedGradients::MarkFinal(ParameterId id) {
  const Placement& placement = placements_.all[id];
  Entry& entry = entries_[id];
  if (gang_.alone() || placement.is_vector) return;
  if (entry.slot == nullptr && !last_micro_batch_) return;
  gang_.FollowBackend();
  if (Slot* slot = std::exchange(entry.slot, nullptr)) {
    resharder_.Reduce(slot->room.Values(0, placement.padded), kWhole,
                      {entry.sum, std::exchange(entry.has_sum, true)}, placement.depths.gradients,
                      placement.gradient_format);
    slot->free = gang_.Mark();
  }
  if (last_micro_batch_) FinishSum(entry.sum, placement.depths, placement.gradient_format);
}

void ShardedGradients::FinishSum(const Tensor& sum, const Sharding& depths, DType format) {
  const Tensor own = resharder_.Own(sum, depths.gradients, kOverAll);
  resharder_.Reduce(sum, depths.gradients, {own}, kOverAll, format);
  resharder_.Gather(own, kOverAll, resharder_.Own(sum, depths.gradients, depths.optimizer),
                    depths.optimizer, format);
  finished_ = gang_.Mark();
}

void ShardedGradients::EndStep() {
  if (gang_.alone()) return;
  gang_.FollowBackend();
  FinishSum(vectors_, {}, DType::kF32);
  gang_.Await(finished_);
}

Shard ShardedGradients::Sum(ParameterId id, Depth depth) const {
  const Placement& placement = placements_.all[id];
  return placement.ShardIn(entries_[id].sum, placement.depths.gradients, depth);
}

}  // namespace octet
