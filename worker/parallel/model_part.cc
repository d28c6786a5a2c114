#include "worker/parallel/model_part.h"

#include <algorithm>

#include "kernels/ops/copy_columns.h"
#include "kernels/ops/router.h"
#include "worker/graph/mesh_links.h"
#include "worker/parallel/passes.h"

namespace octet {
namespace {

// Each rank has counted the choices of its own tokens, and the balancing loss needs whole samples'.
// The loss is linear in the probabilities, so those can stay apart.
struct SumChoices {
  Dimension dimension = Dimension::kTensor;
  ops::RoutingSums sums;
  MeshLinks* links = nullptr;

  static const char* name() { return "all-reduce"; }
  void Operands(ops::OperandVisitor& visitor) {
    visitor.Routing(sums);
    visitor.Links(links);
  }
  void RunOn(Backend& backend) const {
    const Tensor all = sums.gathered_choices.FirstRows(links->size(dimension) * sums.choices.rows);
    links->AllGather(dimension, sums.choices, all);
    backend.Run(ops::CopyColumns::All(all, sums.choices));
  }
};

void SumChoicesOver(Dimension dimension, OpList& list) {
  const auto loss = std::ranges::find_if(
      list.nodes, [](const Node& node) { return node.op.As<ops::BalanceLoss>() != nullptr; });
  if (loss != list.nodes.end()) list.nodes.insert(loss, {SumChoices{dimension}, loss->layer});
}

}  // namespace

absl::StatusOr<ModelPart> SplitModel(const Graph& graph, const Parallelism& parallelism,
                                     const ByDimension<int>& place, int sample_length) {
  using enum Dimension;
  const ParameterTable& table = graph.parameters;
  ModelPart part = {.splits = std::vector<ParameterSplit>(table.all.size()),
                    .stages = std::vector<std::vector<int>>(table.all.size()),
                    .vocabulary = {0, table.all[table.embedding].rows}};
  OpList list = graph.forward;
  list.parallelism = parallelism;
  if (parallelism.tensor > 1) {
    OCTET_RETURN_IF_ERROR(SplitTensors(table, place[kTensor], list, part));
    SumChoicesOver(kTensor, list);
  }
  if (parallelism.context > 1) {
    OCTET_RETURN_IF_ERROR(SplitContext(place[kContext], list));
    SumChoicesOver(kContext, list);
  }
  if (parallelism.expert > 1) OCTET_RETURN_IF_ERROR(SplitExperts(place[kExpert], list, part));
  OCTET_RETURN_IF_ERROR(CutIntoChunks(graph.forward, sample_length, std::move(list), part));
  return part;
}

}  // namespace octet
