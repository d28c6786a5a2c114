#pragma once

#include <span>
#include <vector>

#include "kernels/ops/op.h"
#include "worker/distributed/gather_cache.h"
#include "worker/distributed/sharded_gradients.h"
#include "worker/graph/fp8_scales.h"

namespace octet {

// What has become of the master weights since their working copies were made.
enum class WeightChange : uint8_t {
  kReplaced,
  // The optimizer has updated and measured those that train.
  kUpdated,
  // Those that train are cast again after a step that was skipped.
  kNone,
};

// A rank's weights and gradients under any strategy. After an update the rank casts its shard of
// the master to the format that GEMMs take, and that working copy is gathered as far as it
// rests; the remaining way it is gathered, or fetched from the host, for each use. A rank that is
// alone copies nothing but for that cast.
class ShardedWeights {
 public:
  // In FP8, the layers from `first_transposed_layer` on also keep their matrices transposed, for
  // backward, if they rest whole on the device. The others are transposed at each use.
  ShardedWeights(Backend& backend, ProcessGroup& world, Arenas& arenas, Placements placements,
                 int first_transposed_layer);

  // As WeightSource's.
  Operand Use(ParameterId id, ops::Axis axis);

  const Placement& placement(ParameterId id) const { return placements_.all[id]; }
  // The master weights or a quantised matrix's words, at the optimizer's depth or a greater one. At
  // kOverAll no two ranks have the same value. RefreshWorkingCopies must follow a change.
  Shard Master(ParameterId id, Depth depth) const;
  const ShardedGradients& gradients() const { return gradients_; }
  ShardedGradients& gradients() { return gradients_; }
  const Fp8Scales& scales() const { return scales_; }
  // The scale of a weight that the optimizer is to measure as it updates it, or null.
  Fp8Scale* ScaleToMeasure(ParameterId id) const;
  // Sets the FP8 scales by what all members' casts have seen.
  absl::StatusOr<Fp8Health> AdvanceScales();

  // Once, when there is memory: makes the weights zero.
  void Start();
  // `order` is that of the Linears' weights among the calls of Use that follow.
  void Expect(std::span<const ParameterId> order);
  // The gathers that it starts run beside the next forward pass.
  absl::Status RefreshWorkingCopies(WeightChange change);

 private:
  struct Entry {
    Tensor master;
    // The master itself or around it, unless `is_cast`.
    Tensor working;
    bool is_cast = false;
    ProcessGroup::Ticket gathered = 0;
    // In FP8.
    int scale = 0;
    Tensor transposed;
    bool transposed_is_stale = false;
    // Of a quantised matrix that is dequantised to FP8.
    bool scale_is_fitted = false;
  };

  Entry TakeEntry(Arenas& arenas, const Placement& placement) const;
  Operand UseQuantized(ParameterId id, void* bytes, ops::Axis axis);
  // FP8 codes with their transposed layout, if a GEMM over this axis reads that.
  Operand WithTranspose(Entry& entry, Operand codes, ops::Axis axis);
  void CastWhole(ParameterId id, bool is_measured);
  void CastShard(ParameterId id, bool fit_scale);
  absl::Status FitSharedScales(const std::vector<ParameterId>& changed);
  GatherCache::Arrival GatherWhole(ParameterId id, void* buffer);

  Backend& backend_;
  ProcessGroup& world_;
  const Placements placements_;
  Resharder resharder_;
  ShardedGradients gradients_;
  GatherCache cache_;
  Fp8Scales scales_;
  std::vector<Entry> entries_;
  // For a matrix that is cast or dequantised, or transposed, at each use.
  Tensor cast_buffer_;
  Tensor transpose_buffer_;
};

}  // namespace octet
