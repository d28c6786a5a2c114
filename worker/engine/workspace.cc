#include "worker/engine/workspace.h"

#include <algorithm>

#include "worker/parallel/schedule.h"

namespace octet {
namespace {

OpLimits LimitsOf(const Stage& stage, const Layout& layout, const DeviceInfo& device) {
  OpLimits limits;
  for (const Programs& chunk : stage.chunks) {
    for (const Node& node : chunk.training.list.nodes) node.op.Limit(limits);
  }
  // The routers' sums pass through every stage.
  limits.routers = static_cast<int>(stage.graph.expert_layers.size());
  limits.experts = stage.graph.forward.experts.count;
  const RowCounts rows = stage.RowsFor(layout.tokens, device);
  limits.rows = rows.of(RowKind::kAllTokens);
  limits.samples = layout.samples;
  limits.sample_length = layout.longest_sample;
  limits.activations = layout.precision.activations;
  limits.deterministic = layout.deterministic;
  return limits;
}

}  // namespace

// All ranks have as many slots for scales as the first stage needs, since they exchange them.
Workspace::Workspace(Backend& backend, Arenas& arenas, const Stage& stage, const Layout& layout)
    : backend_(backend),
      graph_(stage.graph),
      limits_(LimitsOf(stage, layout, backend.device())),
      for_kernels_(
          arenas.Labelled(kWorkspacePart).device.TakeBytes(backend.WorkspaceBytes(limits_))),
      sums_(arenas.device.TakeArray<DeviceSums>(1)),
      expert_choices_(arenas.device.TakeArray<double>(expert_choice_count())),
      activation_scales_(backend, arenas.device, graph_.linears, DType::kE4M3,
                         layout.precision.recipe,
                         PipelineSchedule::MostInFlight(layout.parallelism, 0)),
      gradient_scales_(backend, arenas.device, graph_.linears,
                       layout.precision.recipe.gradient_format, layout.precision.recipe) {
  const int64_t positions =
      int64_t{graph_.batch.FirstPosition(limits_.sample_length)} + limits_.sample_length;
  for (const PositionTable& table : graph_.tables)
    tables_.push_back(arenas.device.Take(DType::kF32, positions, table.width));
}

void Workspace::Start() {
  backend_.Prepare(limits_, for_kernels_);
  activation_scales_.Restore();
  gradient_scales_.Restore();
  for (size_t index = 0; index < tables_.size(); ++index) {
    const Tensor& table = tables_[index];
    std::vector<float> values(table.size());
    for (int64_t row = 0; row < table.rows; ++row)
      graph_.tables[index].fill(row, std::span(values).subspan(row * table.cols, table.cols));
    backend_.Upload(values.data(), table.bytes(), table.data);
  }
}

}  // namespace octet
