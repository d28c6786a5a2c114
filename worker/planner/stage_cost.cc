#include "worker/planner/stage_cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/distributed/traffic.h"

namespace octet {
namespace {

// FP8 GEMMs reach half their rate when the weight's shorter side is this long.
constexpr double kFp8HalfRateWidth = 200;
// What any recompute, and any offload, costs beyond the work that is counted here.
constexpr double kMemoryPolicyFactor = 1.02;

// Of a value of the layers' matrices, in the copy that rests for their GEMMs.
double RestingBytes(const Precision& precision) {
  if (precision.base.codes == CodeFormat::kNf4) return 0.5 + 4.0 / kNf4Block;
  return precision.fp8 || precision.base.codes != CodeFormat::kNone ? 1 : 2;
}

}  // namespace

StageCost::StageCost(const PlanRequest& request, const StepShape& share, const MeshPlace& place,
                     std::vector<ReplicaSet> sets)
    : request_(request),
      share_(share),
      place_(place),
      sets_(std::move(sets)),
      rates_(request.fleet.cpu_rates.value_or(RatesOf(request.backend.device()))) {
  const ParameterTable& table = request.graph.parameters;
  const int layers = request.graph.forward.layers;
  int lowest_trained = layers;
  for (const Parameter& parameter : table.all) {
    if (parameter.trained) lowest_trained = std::min(lowest_trained, std::max(parameter.layer, 0));
  }
  std::vector<int64_t> by_layer(layers);
  for (const ReplicaSet& set : sets_) {
    Values& values = values_.emplace_back();
    for (const auto& [id, slice] : set.members) {
      const Parameter& parameter = table.all[id];
      const int64_t size = slice == nullptr ? parameter.size() : slice->size();
      values.trained += parameter.trained ? size : 0;
      if (parameter.kind != ParameterKind::kMatrix) continue;
      values.linear += size;
      values.trained_linear += parameter.trained ? size : 0;
      by_layer[std::clamp(parameter.layer, 0, layers - 1)] += size;
    }
  }
  for (int layer = layers - 1; layer >= lowest_trained; --layer) {
    if (!layer_values_.empty() || by_layer[layer] > 0) layer_values_.push_back(by_layer[layer]);
  }
}

double StageCost::Held(double Values::*kind, Depth depth) const {
  double held = 0;
  for (size_t set = 0; set < sets_.size(); ++set)
    held += values_[set].*kind / sets_[set].mesh.Shards(depth);
  return held;
}

int StageCost::TransposedLayers(int64_t bytes) const {
  int layers = 0;
  while (layers < std::ssize(layer_values_) && (bytes -= layer_values_[layers]) >= 0) ++layers;
  return layers;
}

double StageCost::SecondsOf(const Work& work, const StepShape& step, int64_t micro_batches) const {
  const double fp8_flops = work.fp8_flops + kFp8HalfRateWidth * work.fp8_flops_over_width;
  const double each_token = work.half_flops / rates_.half_flops + fp8_flops / rates_.fp8_flops +
                            work.bytes / rates_.memory_bytes;
  return step.tokens * each_token + work.AttentionFlops(step) / rates_.attention_flops +
         micro_batches * work.ops * rates_.op_overhead;
}

double StageCost::UpdateSeconds(const Layout& layout) const {
  const Precision& precision = layout.precision;
  const double weight = SizeOf(precision.weights);
  const double gradient = SizeOf(precision.gradients);
  const double moments = 2.0 * SizeOf(precision.moments);
  const bool is_cast = precision.fp8 || precision.weights != precision.activations;
  // The ranks that share an FP8 weight measure it in a pass of its own, to agree on its scale.
  const bool reads_twice = precision.fp8 && layout.mesh.Shards(layout.sharding.optimizer) > 1;
  const double cast_reads = reads_twice ? 2 : is_cast ? 1 : 0;
  const double device =
      2 * (weight + gradient + moments) + cast_reads * weight + (cast_reads > 0 ? 2 : 0);
  double link = layout.offload.optimizer ? moments : 0;
  if (cast_reads > 0 ? layout.offload.optimizer : layout.offload.weights)
    link += (1 + cast_reads) * weight;
  if (layout.offload.weights) link += 2 * gradient;
  return Held(&Values::trained, layout.sharding.optimizer) *
         (device / rates_.memory_bytes + link / TwoWayRate());
}

double StageCost::LinkRate(Dimension dimension) const {
  if (!request_.PredictsTime()) return HUGE_VAL;
  if (!place_.SpansNodes(dimension)) return rates_.peer_link_bytes;
  // Only the stage at a node's edge sends to the next node.
  const int senders = dimension == Dimension::kPipeline ? place_.stage_ranks() : INT32_MAX;
  return RateBetweenNodes(std::min(senders, request_.fleet.mesh.host_ranks));
}

double StageCost::RateBetweenNodes(int senders) const {
  const double rate = request_.fleet.LinkBytesPerSecond() / senders;
  // A CPU rank also copies each byte itself, as it does inside a node.
  return request_.fleet.cpu_rates ? 1 / (1 / rate + 1 / rates_.peer_link_bytes) : rate;
}

double StageCost::UnhiddenSeconds(double transfer, double computation) const {
  // A CPU rank copies what it sends and what it receives, and computes only in between.
  const double copying =
      request_.fleet.cpu_rates
          ? 2 * RateBetweenNodes(request_.fleet.mesh.host_ranks) / rates_.peer_link_bytes
          : 0;
  return transfer - rates_.overlap * std::min(computation, std::max(0.0, 1 - copying) * transfer);
}

double StageCost::TransferSeconds(const Work& work, int64_t micro_batches) const {
  double seconds = micro_batches * work.transfers * rates_.transfer_overhead;
  for (const Dimension dimension : kDimensions) {
    // A transfer between nodes outlasts the GEMM beside it.
    const auto& bytes = place_.SpansNodes(dimension) ? work.bytes_sent : work.bytes_awaited;
    seconds += share_.tokens * bytes[dimension] / LinkRate(dimension);
  }
  return seconds;
}

StageCost::ShardingSeconds StageCost::SecondsOfSharding(const Layout& layout) const {
  const Fleet& fleet = request_.fleet;
  if (fleet.mesh.ranks() == 1 || !request_.PredictsTime()) return {};
  if (last_sharding_) {
    const auto& [precision, sharding, seconds] = *last_sharding_;
    if (precision == layout.precision && sharding == layout.sharding) return seconds;
  }
  ShardingSeconds total;
  for (const ReplicaSet& set : sets_) {
    const Placements placements(request_.graph.parameters, set, layout.precision, layout.sharding);
    const auto seconds = [&](int64_t micro_batches) {
      const auto [inside_node, between_nodes] = StepTraffic(placements, micro_batches);
      return inside_node / rates_.peer_link_bytes +
             between_nodes / RateBetweenNodes(fleet.mesh.host_ranks);
    };
    total.once += seconds(0);
    total.each += seconds(1) - seconds(0);
  }
  last_sharding_ = {layout.precision, layout.sharding, total};
  return total;
}

std::array<int64_t, 2> StageCost::Traffic(const Stage& stage, const Layout& layout,
                                          int64_t micro_batches) const {
  std::array<int64_t, 2> bytes = {};
  for (const ReplicaSet& set : sets_) {
    const auto own = StepTraffic(
        {request_.graph.parameters, set, layout.precision, layout.sharding}, micro_batches);
    std::ranges::transform(bytes, own, bytes.begin(), std::plus());
  }
  ByDimension<double> sent;
  for (const Programs& chunk : stage.chunks) {
    const ProgramCost& cost = chunk.training.cost;
    for (const Work* work : {&cost.forward, &cost.recompute, &cost.backward, &cost.outside_layers})
      std::ranges::transform(sent.values, work->bytes_sent.values, sent.values.begin(),
                             std::plus());
  }
  const ModelPart& part = *stage.part;
  const int chunks = static_cast<int>(part.chunks.size());
  for (int chunk = place_.index(Dimension::kPipeline); chunk < chunks;
       chunk += layout.parallelism.pipeline) {
    const int messages = (chunk + 1 < chunks ? 1 : 0) + (chunk > part.first_trained_chunk ? 1 : 0);
    sent[Dimension::kPipeline] +=
        messages * part.boundary_width * SizeOf(layout.precision.activations);
  }
  for (const Dimension dimension : kDimensions)
    bytes[place_.SpansNodes(dimension) ? 1 : 0] += std::llround(share_.tokens * sent[dimension]);
  return bytes;
}

double StageCost::OutwardRate(const Layout& layout) const {
  if (layout.activations.to_disk)
    return request_.fleet.disk.bytes_per_second / layout.mesh.host_ranks;
  // Offloaded weights and gradients keep the link busy in the other direction.
  return layout.offload.weights ? TwoWayRate() : rates_.host_link_bytes;
}

StageCost::Seconds StageCost::Of(std::span<const Programs> chunks, const Layout& layout,
                                 int64_t micro_batches) const {
  const Precision& precision = layout.precision;
  const MemoryPolicy& policy = layout.activations;
  double waiting = 0;
  const auto seconds = [&](Work ProgramCost::*part) {
    double sum = 0;
    for (const Programs& chunk : chunks) {
      const Work& work = chunk.training.cost.*part;
      const double transfers = TransferSeconds(work, micro_batches);
      waiting += transfers;
      sum += SecondsOf(work, share_, micro_batches) + transfers;
    }
    return sum;
  };

  // Each pass lasts as long as its work or its copies, and both as long as their collectives.
  double weights_in = 0;
  double gradients_in = 0;
  if (layout.offload.weights) {
    weights_in =
        micro_batches * Held(&Values::linear, layout.sharding.weights) * RestingBytes(precision);
    gradients_in = micro_batches * Held(&Values::trained_linear, layout.sharding.gradients) *
                   SizeOf(precision.gradients);
  }
  const int64_t offloaded = micro_batches * std::ssize(chunks) * policy.offload_saving;
  const double activations = offloaded == 0 ? 0 : offloaded / OutwardRate(layout);
  const double forward =
      std::max({seconds(&ProgramCost::forward), weights_in / rates_.host_link_bytes, activations});
  const double backward =
      std::max(seconds(&ProgramCost::backward) + seconds(&ProgramCost::recompute),
               (weights_in + gradients_in) / TwoWayRate() + activations);
  const auto [each, once] = SecondsOfSharding(layout);
  // The links are busy while a pass waits for them.
  const double idle = 1 - waiting / (forward + backward);
  const double beyond = UnhiddenSeconds(micro_batches * each, idle * (forward + backward));
  // What is sent once overlaps only with the last backward pass, and new weights with the next
  // forward pass.
  const bool gathers_weights = layout.sharding.weights != layout.sharding.optimizer;
  const double hiding = idle * (backward + (gathers_weights ? forward : 0)) / micro_batches;
  const double late = UnhiddenSeconds(once, std::max(0.0, hiding - each));

  const double transposed =
      precision.fp8 && !Dequantizes(precision)
          ? std::reduce(layer_values_.begin() +
                            std::min<int64_t>(layout.transposed_layers, std::ssize(layer_values_)),
                        layer_values_.end(), 0.0)
          : 0;
  const double gradient = IsFp8(precision.gradients) ? 4 : SizeOf(precision.gradients);
  // In forward, in backward, and for the layers that are recomputed.
  const double uses = 2 + 1.0 * policy.recomputed_layers / request_.graph.forward.layers;
  const double each_use = RestingBytes(precision) + (precision.fp8 ? 1 : 2);
  const double dequantized =
      Dequantizes(precision) ? uses * each_use * Held(&Values::linear, kWhole) : 0;
  const double micro_batch_bytes =
      Held(&Values::trained, kWhole) * gradient + 2 * transposed + dequantized;

  const double passes = forward + backward + beyond + seconds(&ProgramCost::outside_layers) +
                        micro_batches * micro_batch_bytes / rates_.memory_bytes;
  const int measures = policy.selective + (policy.offload_saving > 0) + layout.offload.weights;
  const double factor = std::pow(kMemoryPolicyFactor, measures);
  return {passes * factor, UpdateSeconds(layout) * factor + late, waiting + beyond, late};
}

int64_t StageCost::HiddenOffloadBytes(const Program& chunk, const Layout& layout) const {
  const int64_t tokens = layout.tokens / layout.parallelism.row_shares();
  const StepShape micro_batch = {
      tokens, share_.attended_pairs / std::max<int64_t>(share_.tokens, 1) * tokens};
  // Copies start when the first layer is through, and the last must be done when the last begins.
  const int layers =
      request_.graph.forward.layers / (layout.parallelism.pipeline * layout.parallelism.chunks);
  const double window =
      SecondsOf(chunk.cost.forward, micro_batch, 1) * std::max(layers - 2, 0) / layers;
  return static_cast<int64_t>(window * OutwardRate(layout));
}

}  // namespace octet
