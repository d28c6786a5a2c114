#pragma once

#include <array>
#include <optional>
#include <tuple>
#include <vector>

#include "worker/engine/stage.h"
#include "worker/planner/request.h"

namespace octet {

// Estimates the time of a stage's first rank from its ops' costs and the rates of its card and its
// links.
class StageCost {
 public:
  // For a step.
  struct Seconds {
    // Of its forward and backward passes, and of what comes once after them.
    double passes = 0;
    double update = 0;
    // The parts of those two for which it waits for transfers.
    double passes_waiting = 0;
    double update_waiting = 0;
  };

  // `share` is the part of a step that is in the rank's own rows.
  StageCost(const PlanRequest& request, const StepShape& share, const MeshPlace& place,
            std::vector<ReplicaSet> sets);

  Seconds Of(std::span<const Programs> chunks, const Layout& layout, int64_t micro_batches) const;
  // The bytes that the rank sends in a step, inside its node and between nodes.
  std::array<int64_t, 2> Traffic(const Stage& stage, const Layout& layout,
                                 int64_t micro_batches) const;
  // Of one rank's transfers in this dimension.
  double LinkRate(Dimension dimension) const;
  double overlap() const { return rates_.overlap; }
  double SecondsOf(const Work& work, const StepShape& step, int64_t micro_batches) const;
  // What a transfer adds to a computation beside it. Both are in seconds.
  double UnhiddenSeconds(double transfer, double computation) const;
  // Without what runs beside them.
  double TransferSeconds(const Work& work, int64_t micro_batches) const;

  // How much of a micro-batch's activations can leave the device while a forward pass runs.
  int64_t HiddenOffloadBytes(const Program& chunk, const Layout& layout) const;
  // The most layers that can keep their FP8 weights transposed in so many bytes, of those that
  // backward reaches.
  int TransposedLayers(int64_t bytes) const;

 private:
  // Of the Linears' weights, of those that train, and of all that trains.
  struct Values {
    double linear = 0;
    double trained_linear = 0;
    double trained = 0;
  };
  // Of the transfers between replicas: for each micro-batch, and once in a step.
  struct ShardingSeconds {
    double each = 0;
    double once = 0;
  };

  // What the rank has of them at this depth.
  double Held(double Values::*kind, Depth depth) const;
  double UpdateSeconds(const Layout& layout) const;
  // For each of so many ranks of a node.
  double RateBetweenNodes(int senders) const;
  ShardingSeconds SecondsOfSharding(const Layout& layout) const;
  double OutwardRate(const Layout& layout) const;
  // Between the card and pinned memory, with both ways busy and waiting for each other.
  double TwoWayRate() const { return 0.52 * rates_.host_link_bytes; }

  const PlanRequest& request_;
  StepShape share_;
  MeshPlace place_;
  std::vector<ReplicaSet> sets_;
  CardRates rates_;
  // By set.
  std::vector<Values> values_;
  // Of the Linears' weights in each layer that backward reaches, from the stage's last.
  std::vector<int64_t> layer_values_;
  // The last result of SecondsOfSharding, which a search asks for again and again.
  mutable std::optional<std::tuple<Precision, Sharding, ShardingSeconds>> last_sharding_;
};

}  // namespace octet
