#include "worker/engine/stage.h"

#include <algorithm>

#include "worker/parallel/schedule.h"

namespace octet {

absl::StatusOr<Stage> Stage::Of(const Graph& graph, const Layout& layout, int rank) {
  const MeshPlace place(layout.mesh, layout.parallelism, rank);
  OCTET_ASSIGN_OR_RETURN(ModelPart part, SplitModel(graph, layout.parallelism, place.indices(),
                                                    layout.longest_sample));
  return Stage(graph, std::make_shared<const ModelPart>(std::move(part)), layout, rank);
}

std::vector<Stage> Stage::All(const Graph& graph, const std::shared_ptr<const ModelPart>& part,
                              const Layout& layout) {
  const int count = layout.parallelism.pipeline;
  std::vector<Stage> stages;
  stages.reserve(count);
  for (int index = 0; index < count; ++index)
    stages.emplace_back(graph, part, layout, index * layout.mesh.ranks() / count);
  return stages;
}

Stage::Stage(const Graph& model, std::shared_ptr<const ModelPart> own, const Layout& layout,
             int rank)
    : graph(model),
      part(std::move(own)),
      place(layout.mesh, layout.parallelism, rank),
      sets(place.ReplicaSets(*part)),
      in_flight(
          PipelineSchedule::MostInFlight(layout.parallelism, place.index(Dimension::kPipeline))) {
  for (size_t chunk = place.index(Dimension::kPipeline); chunk < part->chunks.size();
       chunk += layout.parallelism.pipeline) {
    chunks.emplace_back(part->chunks[chunk], layout);
  }
}

RowCounts Stage::RowsFor(int64_t tokens, const DeviceInfo& device) const {
  const OpList& list = part->chunks.front();
  const int64_t own =
      RoundUp(DivideUp(tokens, list.parallelism.row_shares()), device.row_multiple());
  const int64_t targets = own * list.parallelism.tensor;
  return list.CountRows(own, targets, std::min(targets, device.logit_rows()));
}

}  // namespace octet
