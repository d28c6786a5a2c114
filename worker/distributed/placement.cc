#include "worker/distributed/placement.h"

#include <numeric>

#include "worker/distributed/resharder.h"

namespace octet {
namespace {

void ChooseFormats(const Precision& precision, bool is_matrix, Placement& placement) {
  const bool sends_fp8 = is_matrix && IsFp8(precision.communication);
  const bool weights_travel = placement.depths.optimizer != kWhole;
  placement.fp8 = is_matrix && precision.fp8;
  placement.master = placement.trained ? precision.weights : FrozenFormat(precision);
  placement.working =
      placement.fp8 && (sends_fp8 || !weights_travel) ? DType::kE4M3 : precision.activations;
  placement.weight_format = sends_fp8 && weights_travel ? DType::kE4M3 : placement.working;
  placement.gradient = precision.gradients;
  // The embedding and the head add to their gradient in place, in a format that GEMMs write.
  if (!is_matrix && precision.activations == DType::kF16) placement.gradient = DType::kF32;
  if (!is_matrix && IsFp8(placement.gradient)) placement.gradient = DType::kBF16;
  // Nothing travels wider than it is stored.
  const bool is_fp32 = precision.communication == DType::kF32 && placement.gradient == DType::kF32;
  const DType wide = is_fp32 ? DType::kF32 : DType::kBF16;
  placement.gradient_format = sends_fp8 ? DType::kE4M3 : wide;
}

// An adapter's base is held once, in the form that it is gathered in.
void KeepOneCopy(const Precision& precision, Placement& placement) {
  placement.master = placement.working = placement.weight_format =
      placement.quantized ? DType::kI32 : precision.activations;
}

// A slice keeps the scales of the whole. Where it cuts their blocks, they are repeated.
QuantizedMatrix FormOfSlice(const QuantizedMatrix& whole, const Slice& slice) {
  QuantizedMatrix own = {whole.format, slice.height, slice.width(), whole.block};
  if (whole.block == whole.size() || whole.block == whole.cols) {
    own.block = whole.block == whole.size() ? own.size() : own.cols;
    return own;
  }
  const bool has_whole_rows = own.cols == whole.cols;
  const int64_t unit = has_whole_rows ? whole.cols : 1;
  if (!has_whole_rows) own.block = std::gcd(own.block, whole.cols);
  for (const auto& [first, count] : has_whole_rows ? slice.rows : slice.cols)
    own.block = std::gcd(own.block, unit * std::gcd(first, count));
  return own;
}

}  // namespace

QuantizedMatrix QuantizedForm(const Parameter& parameter, const BaseFormat& base) {
  if (!parameter.may_be_quantized || base.codes == CodeFormat::kNone) return {};
  int64_t block = parameter.cols;
  if (base.codes == CodeFormat::kFp8) {
    block = base.fp8_block == 0 ? parameter.size() : std::gcd(base.fp8_block, parameter.cols);
  } else if (base.codes == CodeFormat::kNf4) {
    // Each part's blocks start with the part. Where one ends inside a block, scales are repeated.
    block = kNf4Block;
    for (const ParameterPart& part : parameter.parts) block = std::gcd(block, part.size());
  }
  return {base.codes, parameter.rows, parameter.cols, block};
}

Shard Placement::ShardIn(const Tensor& tensor, Depth from, Depth to) const {
  if (lengths[to] == lengths[kWhole]) return {Shaped(tensor)};
  return Shard{tensor.Values(offsets[to] - offsets[from], lengths[to]), offsets[to]}.Within(0,
                                                                                            size());
}

Placements::Placements(const ParameterTable& table, const ReplicaSet& set, const Precision& formats,
                       const Sharding& sharding, const Offload& offload)
    : precision(formats), mesh(set.mesh) {
  const auto effective = [&](Depth depth) { return mesh.Shards(depth) == 1 ? kWhole : depth; };
  for (const auto& [id, slice] : set.members) {
    const Parameter& parameter = table.all[id];
    Placement placement = {parameter.rows, parameter.cols, parameter.is_replicated(),
                           parameter.trained, parameter.layer};
    placement.quantized = QuantizedForm(parameter, precision.base);
    if (slice != nullptr) {
      placement.rows = slice->height;
      placement.cols = slice->width();
      if (placement.quantized) placement.quantized = FormOfSlice(placement.quantized, *slice);
    }
    if (placement.quantized) {
      placement.rows = 1;
      placement.cols = placement.quantized.bytes() / SizeOf(DType::kI32);
    }
    const int64_t padded = Resharder::Padded(mesh, placement.size());
    placement.padded = placement.is_replicated ? parameter.size() : padded;
    for (const Depth depth : {kWhole, kOverNode, kOverAll}) {
      const int64_t length = padded / mesh.Shards(depth);
      placement.offsets[depth] = length * mesh.ShardOf(set.index, depth);
      placement.lengths[depth] = length;
    }
    if (!placement.is_replicated) {
      const bool is_matrix = parameter.kind == ParameterKind::kMatrix;
      placement.depths = {is_matrix ? effective(sharding.weights) : kWhole,
                          is_matrix ? effective(sharding.gradients) : kWhole,
                          effective(sharding.optimizer)};
      if (!parameter.trained) {
        Sharding& depths = placement.depths;
        depths.gradients = depths.optimizer = depths.weights;
      }
      ChooseFormats(precision, is_matrix, placement);
      if (table.has_adapters() && !parameter.trained) KeepOneCopy(precision, placement);
      placement.offloads_working = is_matrix && offload.weights;
      placement.offloads_master = offload.optimizer;
    }
    all.push_back(placement);
  }
}

int64_t Placements::LargestMessageBytes() const {
  int64_t bytes = 0;
  for (const Placement& placement : all) {
    // FP8 blocks with their scales take less than BF16.
    const int64_t value_bytes = std::max(SizeOf(placement.gradient_format), SizeOf(DType::kBF16));
    bytes = std::max(bytes, placement.lengths[kWhole] * value_bytes);
  }
  return bytes;
}

}  // namespace octet
