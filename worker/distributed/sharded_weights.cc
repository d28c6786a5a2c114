#include "worker/distributed/sharded_weights.h"

#include <algorithm>
#include <utility>

#include "kernels/ops/cast.h"
#include "kernels/ops/dequantize.h"
#include "kernels/ops/fill.h"

namespace octet {
namespace {

int CountFp8(const Placements& placements) {
  return static_cast<int>(std::ranges::count_if(placements.all, &Placement::fp8));
}

bool IsAtHand(const Placement& placement) {
  return placement.depths.weights == kWhole && !placement.offloads_working;
}

int64_t LargestGatheredBytes(const Placements& placements) {
  int64_t bytes = 0;
  for (const Placement& placement : placements.all) {
    if (IsAtHand(placement)) continue;
    bytes = std::max(bytes, placement.padded * SizeOf(placement.working));
  }
  return bytes;
}

// Weights are cast once a step, and the optimizer can measure them for that.
Fp8Recipe WithCurrentScaling(Fp8Recipe recipe) {
  recipe.delayed = false;
  return recipe;
}

Tensor InBlocks(const Tensor& shard) {
  return shard.Shaped(shard.size() / kBlockValues, kBlockValues);
}

bool IsCastInShards(const Placement& placement) {
  return IsFp8(placement.working) && placement.depths.optimizer != kWhole;
}

}  // namespace

ShardedWeights::ShardedWeights(Backend& backend, ProcessGroup& world, Arenas& arenas,
                               Placements placements, int first_transposed_layer)
    : backend_(backend),
      world_(world),
      placements_(std::move(placements)),
      resharder_(world, placements_.mesh, arenas.Labelled(kBuffersPart).device,
                 placements_.LargestMessageBytes()),
      gradients_(backend, world, resharder_, arenas, placements_),
      cache_(arenas.Labelled(kBuffersPart).device, LargestGatheredBytes(placements_),
             [this](ParameterId id, void* buffer) { return GatherWhole(id, buffer); }),
      scales_(backend, arenas.device, CountFp8(placements_), DType::kE4M3,
              WithCurrentScaling(placements_.precision.recipe)) {
  Arena& arena = arenas.Labelled(kWeightsPart).device;
  int scale = 0;
  int64_t largest_cast = 0;
  int64_t largest_transposed = 0;
  for (const Placement& placement : placements_.all) {
    Entry& entry = entries_.emplace_back(TakeEntry(arenas, placement));
    const QuantizedMatrix& quantized = placement.quantized;
    const auto [rows, cols] = quantized ? std::pair(quantized.rows, quantized.cols)
                                        : std::pair(placement.rows, placement.cols);
    const bool rests_as_operand =
        placement.fp8 && (IsFp8(placement.working) || quantized.is_fp8_operand());
    if ((placement.fp8 || quantized) && !rests_as_operand)
      largest_cast = std::max(largest_cast, rows * cols);
    if (!placement.fp8) continue;
    entry.scale = scale++;
    if (placement.layer >= first_transposed_layer && rests_as_operand && IsAtHand(placement)) {
      entry.transposed = arena.Take(DType::kE4M3, cols, rows);
    } else if (rests_as_operand || !quantized) {
      largest_transposed = std::max(largest_transposed, rows * cols);
    }
  }
  arenas.Labelled(kBuffersPart);
  const Precision& precision = placements_.precision;
  cast_buffer_ = arena.Take(precision.fp8 ? DType::kE4M3 : precision.activations, 1, largest_cast);
  transpose_buffer_ = arena.Take(DType::kE4M3, 1, largest_transposed);
}

ShardedWeights::Entry ShardedWeights::TakeEntry(Arenas& arenas, const Placement& placement) const {
  const Sharding& depths = placement.depths;
  const auto take = [&](DType dtype, Depth depth, bool on_host) {
    return arenas.On(on_host).Take(dtype, 1, placement.padded / placements_.mesh.Shards(depth));
  };
  Entry entry = {.working = take(placement.working, depths.weights, placement.offloads_working)};
  // A gather that rounds writes over this rank's own values too, which the master cannot bear.
  const bool is_rounded =
      placement.weight_format != placement.working && depths.weights != depths.optimizer;
  entry.is_cast = placement.master != placement.working || is_rounded;
  entry.master = entry.is_cast ? take(placement.master, depths.optimizer, placement.offloads_master)
                               : resharder_.Own(entry.working, depths.weights, depths.optimizer);
  return entry;
}

void ShardedWeights::Start() {
  for (const Entry& entry : entries_) backend_.Run(ops::Zero{entry.master});
  gradients_.Start();
}

Shard ShardedWeights::Master(ParameterId id, Depth depth) const {
  return placement(id).ShardIn(entries_[id].master, placement(id).depths.optimizer, depth);
}

void ShardedWeights::Expect(std::span<const ParameterId> order) {
  std::vector<ParameterId> gathered;
  for (const ParameterId id : order) {
    if (!IsAtHand(placement(id))) gathered.push_back(id);
  }
  cache_.Expect(std::move(gathered));
}

Operand ShardedWeights::Use(ParameterId id, ops::Axis axis) {
  const Placement& place = placement(id);
  Entry& entry = entries_[id];
  world_.Await(entry.gathered);
  Tensor values = place.Shaped(entry.working);
  if (!IsAtHand(place)) values = {cache_.Use(id), values.dtype, place.rows, place.cols};
  if (place.quantized) return UseQuantized(id, values.data, axis);
  if (!place.fp8) return {values};
  if (IsFp8(values.dtype)) return WithTranspose(entry, scales_.Bind(entry.scale, {values}), axis);

  Operand operand = scales_.Bind(entry.scale, {place.Shaped(cast_buffer_)});
  if (axis == ops::Axis::kRows)
    operand.transposed = transpose_buffer_.Shaped(place.cols, place.rows);
  backend_.Run(ops::Cast{values, operand});
  return operand;
}

Operand ShardedWeights::UseQuantized(ParameterId id, void* bytes, ops::Axis axis) {
  const Placement& place = placement(id);
  Entry& entry = entries_[id];
  QuantizedMatrix matrix = place.quantized;
  matrix.data = bytes;
  if (place.fp8 && matrix.is_fp8_operand()) return WithTranspose(entry, matrix.AsOperand(), axis);

  Operand operand = {cast_buffer_.Shaped(matrix.rows, matrix.cols)};
  if (place.fp8 && axis == ops::Axis::kRows)
    operand = {.transposed = cast_buffer_.Shaped(matrix.cols, matrix.rows)};
  operand = scales_.Bind(entry.scale, operand);
  // The values never change, so neither does the scale that their first use fits.
  if (std::exchange(entry.scale_is_fitted, true)) operand.fit_to = 0;
  backend_.Run(ops::Dequantize{matrix, operand});
  return operand;
}

Operand ShardedWeights::WithTranspose(Entry& entry, Operand codes, ops::Axis axis) {
  if (axis != ops::Axis::kRows) return codes;
  codes.transposed =
      entry.transposed ? entry.transposed : transpose_buffer_.Shaped(codes.cols(), codes.rows());
  if (!entry.transposed || std::exchange(entry.transposed_is_stale, false))
    backend_.Run(ops::TransposeFp8{codes.values, codes.transposed});
  return codes;
}

// Collectives read a shard on the host where it lies.
GatherCache::Arrival ShardedWeights::GatherWhole(ParameterId id, void* buffer) {
  const Placement& place = placement(id);
  const Entry& entry = entries_[id];
  if (place.depths.weights == kWhole) {
    world_.Await(entry.gathered);
    const Fence fence =
        backend_.Copy({Direction::kToDevice, buffer, entry.working.data, entry.working.bytes()});
    return [this, fence] { world_.timeline().AwaitCopy(fence); };
  }
  world_.FollowBackend();
  resharder_.Gather(entry.working, place.depths.weights, {buffer, place.working, 1, place.padded},
                    kWhole, place.weight_format);
  return [this, ticket = world_.Mark()] { world_.Await(ticket); };
}

Fp8Scale* ShardedWeights::ScaleToMeasure(ParameterId id) const {
  const Entry& entry = entries_[id];
  if (!placement(id).trained || IsCastInShards(placement(id))) return nullptr;
  return scales_.Bind(entry.scale, {entry.working}).scale;
}

void ShardedWeights::CastWhole(ParameterId id, bool is_measured) {
  const Placement& place = placement(id);
  const Entry& entry = entries_[id];
  const Operand out = scales_.Bind(entry.scale, {place.Shaped(entry.working), entry.transposed});
  backend_.Run(ops::Cast{place.Shaped(entry.master), out, is_measured});
}

void ShardedWeights::CastShard(ParameterId id, bool fit_scale) {
  const Placement& place = placement(id);
  Entry& entry = entries_[id];
  const Tensor own = resharder_.Own(entry.working, place.depths.weights, place.depths.optimizer);
  Operand out = scales_.Bind(entry.scale, {InBlocks(own)});
  if (!fit_scale) out.fit_to = 0;
  backend_.Run(ops::Cast{InBlocks(entry.master), out});
  entry.transposed_is_stale = true;
}

// A first cast measures each shard. The codes that follow are then those of a rank that is alone.
absl::Status ShardedWeights::FitSharedScales(const std::vector<ParameterId>& changed) {
  scales_.Restore();
  for (const ParameterId id : changed) {
    if (IsCastInShards(placement(id))) CastShard(id, /*fit_scale=*/true);
  }
  return AdvanceScales().status();
}

absl::StatusOr<Fp8Health> ShardedWeights::AdvanceScales() {
  OCTET_ASSIGN_OR_RETURN(const std::vector<Fp8Scale> own, scales_.Collect());
  OCTET_ASSIGN_OR_RETURN(const std::vector<Fp8Scale> all, world_.Exchange<Fp8Scale>(own));
  return scales_.Advance(all);
}

absl::Status ShardedWeights::RefreshWorkingCopies(WeightChange change) {
  const bool only_trained = change != WeightChange::kReplaced;
  cache_.Clear();
  std::vector<ParameterId> changed;
  for (ParameterId id = 0; id < std::ssize(entries_); ++id) {
    if (placement(id).trained || !only_trained) changed.push_back(id);
  }
  // A frozen weight keeps the scale that its record gives, so that must be of this cast alone.
  if (!only_trained) scales_.Restore();
  if (std::ranges::any_of(changed, [&](ParameterId id) { return IsCastInShards(placement(id)); }))
    OCTET_RETURN_IF_ERROR(FitSharedScales(changed));
  for (const ParameterId id : changed) {
    const Placement& place = placement(id);
    const Sharding& depths = place.depths;
    Entry& entry = entries_[id];
    if (entry.is_cast && depths.optimizer == kWhole) {
      CastWhole(id, change == WeightChange::kUpdated && ScaleToMeasure(id) != nullptr);
    } else if (entry.is_cast) {
      CastShard(id, /*fit_scale=*/false);
    }
    if (place.quantized) entry.transposed_is_stale = true;
    entry.scale_is_fitted = false;
    if (depths.weights == depths.optimizer) continue;
    world_.FollowBackend();
    resharder_.Gather(resharder_.Own(entry.working, depths.weights, depths.optimizer),
                      depths.optimizer, entry.working, depths.weights, place.weight_format);
    entry.gathered = world_.Mark();
  }
  return absl::OkStatus();
}

}  // namespace octet
