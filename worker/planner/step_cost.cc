#include "worker/planner/step_cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/distributed/traffic.h"

namespace octet {
namespace {

// What an op takes for starting and draining.
constexpr double kOpOverheadSeconds = 6.5e-6;
// FP8 GEMMs reach half their rate when the weight's shorter side is this long.
constexpr double kFp8HalfRateWidth = 200;
// What any recompute, and any offload, costs beyond the work that is counted here.
constexpr double kMemoryPolicyFactor = 1.02;
// Between nodes, for each card: 200 Gbit/s. The link is not measured before a job runs.
constexpr double kNetworkBytesPerSecond = 25e9;

// Of a value of the layers' matrices, in the copy that rests for their GEMMs.
double RestingBytes(const Precision& precision) {
  if (precision.base.codes == CodeFormat::kNf4) return 0.5 + 4.0 / kNf4Block;
  return precision.fp8 || precision.base.codes != CodeFormat::kNone ? 1 : 2;
}

}  // namespace

StepShape StepShapeOf(const Dataset& dataset, std::span<const int64_t> samples) {
  StepShape step;
  for (const int64_t sample : samples) {
    for (const int64_t length : dataset.SequenceLengths(sample)) {
      step.tokens += length;
      step.attended_pairs += length * (length + 1) / 2;
    }
  }
  return step;
}

StepCost::StepCost(const PlanRequest& request, const StepShape& share)
    : request_(request), share_(share), rates_(RatesOf(request.backend.device())) {
  const int layers = request.graph.forward.layers;
  layer_values_.resize(layers);
  int lowest_trained = layers;
  for (const Parameter& parameter : request.graph.parameters.all) {
    if (parameter.trained) {
      trained_values_ += parameter.size();
      lowest_trained = std::min(lowest_trained, std::max(parameter.layer, 0));
    }
    if (parameter.kind != ParameterKind::kMatrix) continue;
    linear_values_ += parameter.size();
    trained_linear_values_ += parameter.trained ? parameter.size() : 0;
    layer_values_[layers - 1 - std::clamp(parameter.layer, 0, layers - 1)] += parameter.size();
  }
  layer_values_.resize(layers - lowest_trained);
}

int StepCost::TransposedLayers(int64_t bytes) const {
  int layers = 0;
  while (layers < std::ssize(layer_values_) && (bytes -= layer_values_[layers]) >= 0) ++layers;
  return layers;
}

double StepCost::SecondsOf(const Work& work, const StepShape& step, int64_t micro_batches) const {
  const double fp8_flops = work.fp8_flops + kFp8HalfRateWidth * work.fp8_flops_over_width;
  const double each_token = work.half_flops / rates_.half_flops + fp8_flops / rates_.fp8_flops +
                            work.bytes / rates_.memory_bytes;
  return step.tokens * each_token + work.AttentionFlops(step) / rates_.attention_flops +
         micro_batches * work.ops * kOpOverheadSeconds;
}

double StepCost::UpdateSeconds(const Layout& layout) const {
  const Precision& precision = layout.precision;
  const double weight = SizeOf(precision.weights);
  const double gradient = SizeOf(precision.gradients);
  const double moments = 2.0 * SizeOf(precision.moments);
  // FP8 measures the weights before it casts them.
  const double cast_reads = precision.fp8 ? 2 : precision.weights == precision.activations ? 0 : 1;
  const double device =
      2 * (weight + gradient + moments) + cast_reads * weight + (cast_reads > 0 ? 2 : 0);
  double link = layout.offload.optimizer ? moments : 0;
  if (cast_reads > 0 ? layout.offload.optimizer : layout.offload.weights)
    link += (1 + cast_reads) * weight;
  if (layout.offload.weights) link += 2 * gradient;
  return trained_values_ / layout.mesh.Shards(layout.sharding.optimizer) *
         (device / rates_.memory_bytes + link / TwoWayRate());
}

double StepCost::NetworkSeconds(const Layout& layout, int64_t micro_batches) const {
  if (layout.mesh.ranks() == 1 || !request_.backend.device().is_gpu()) return 0;
  const auto [inside_node, between_nodes] =
      StepTraffic({request_.graph.parameters, layout.precision, layout.sharding, layout.mesh, 0},
                  micro_batches);
  return inside_node / rates_.peer_link_bytes + between_nodes / kNetworkBytesPerSecond;
}

double StepCost::OutwardRate(const Layout& layout) const {
  if (layout.activations.to_disk)
    return request_.fleet.disk.bytes_per_second / layout.mesh.host_ranks;
  // Offloaded weights and gradients keep the link busy in the other direction.
  return layout.offload.weights ? TwoWayRate() : rates_.host_link_bytes;
}

double StepCost::Seconds(const ProgramCost& cost, const Layout& layout,
                         int64_t micro_batches) const {
  const Precision& precision = layout.precision;
  const MemoryPolicy& policy = layout.activations;
  const auto seconds = [&](const Work& work) { return SecondsOf(work, share_, micro_batches); };

  // Each pass lasts as long as its work or its copies, and both as long as their collectives.
  double weights_in = 0;
  double gradients_in = 0;
  if (layout.offload.weights) {
    weights_in = micro_batches * linear_values_ * RestingBytes(precision) /
                 layout.mesh.Shards(layout.sharding.weights);
    gradients_in = micro_batches * trained_linear_values_ * SizeOf(precision.gradients) /
                   layout.mesh.Shards(layout.sharding.gradients);
  }
  const double activations =
      policy.offload_saving == 0 ? 0 : micro_batches * policy.offload_saving / OutwardRate(layout);
  const double forward =
      std::max({seconds(cost.forward), weights_in / rates_.host_link_bytes, activations});
  const double backward = std::max(seconds(cost.backward) + seconds(cost.recompute),
                                   (weights_in + gradients_in) / TwoWayRate() + activations);
  const double passes = std::max(forward + backward, NetworkSeconds(layout, micro_batches));

  const double transposed =
      precision.fp8 && !Dequantizes(precision)
          ? std::reduce(layer_values_.begin() + layout.transposed_layers, layer_values_.end(), 0.0)
          : 0;
  const double gradient = IsFp8(precision.gradients) ? 4 : SizeOf(precision.gradients);
  // In forward, in backward, and for the layers that are recomputed.
  const double uses = 2 + 1.0 * policy.recomputed_layers / request_.graph.forward.layers;
  const double each_use = RestingBytes(precision) + (precision.fp8 ? 1 : 2);
  const double dequantized = Dequantizes(precision) ? uses * each_use * linear_values_ : 0;
  const double micro_batch_bytes = trained_values_ * gradient + 2 * transposed + dequantized;
  const double total = passes + seconds(cost.outside_layers) +
                       micro_batches * micro_batch_bytes / rates_.memory_bytes +
                       UpdateSeconds(layout);
  const int measures = policy.selective + (policy.offload_saving > 0) + layout.offload.weights;
  return total * std::pow(kMemoryPolicyFactor, measures);
}

int64_t StepCost::HiddenOffloadBytes(const ProgramCost& cost, const Layout& layout) const {
  const StepShape micro_batch = {
      layout.tokens, share_.attended_pairs / std::max<int64_t>(share_.tokens, 1) * layout.tokens};
  // Copies start when the first layer is through, and the last must be done when the last begins.
  const int layers = request_.graph.forward.layers;
  const double window = SecondsOf(cost.forward, micro_batch, 1) * std::max(layers - 2, 0) / layers;
  return static_cast<int64_t>(window * OutwardRate(layout));
}

}  // namespace octet
