#pragma once

#include <memory>
#include <vector>

#include "worker/distributed/mesh_place.h"
#include "worker/engine/layout.h"
#include "worker/graph/program.h"

namespace octet {

struct Programs {
  Programs(const OpList& forward, const Layout& layout)
      : training(CompileTraining(forward, layout.precision, layout.activations)),
        evaluation(CompileEvaluation(forward, layout.precision)) {}

  Program training;
  Program evaluation;
};

// What one rank holds and runs. Unless there is a pipeline, that is a single chunk with all layers.
struct Stage {
  // Refuses a model that cannot be split as the layout says.
  static absl::StatusOr<Stage> Of(const Graph& graph, const Layout& layout, int rank);
  // For the first rank of each stage, which has the largest part of whatever is split unevenly.
  // `part` is theirs.
  static std::vector<Stage> All(const Graph& graph, const std::shared_ptr<const ModelPart>& part,
                                const Layout& layout);

  Stage(const Graph& model, std::shared_ptr<const ModelPart> own, const Layout& layout, int rank);

  // The rows of a micro-batch of so many tokens, if all are targets.
  RowCounts RowsFor(int64_t tokens, const DeviceInfo& device) const;

  const Graph& graph;
  std::shared_ptr<const ModelPart> part;
  MeshPlace place;
  std::vector<ReplicaSet> sets;
  // The stage's own, in the order of their layers.
  std::vector<Programs> chunks;
  // How many of their passes may be between forward and backward.
  int in_flight;
};

}  // namespace octet
