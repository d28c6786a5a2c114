#include "absl/strings/str_cat.h"
#include "kernels/ops/expert_bias.h"
#include "kernels/ops/grouped_linear.h"
#include "kernels/ops/permute.h"
#include "worker/parallel/passes.h"
#include "worker/parallel/rewriter.h"

namespace octet {

absl::Status SplitExperts(int member, OpList& list, ModelPart& part) {
  const int count = list.experts.count;
  Rewriter rewriter(list, Dimension::kExpert, list.parallelism.expert, member,
                    RowKind::kExpertGroup);
  if (count < rewriter.members()) {
    return rewriter.Refuse(count == 0 ? "the model has no experts"
                                      : absl::StrCat("a layer has only ", count, " experts"));
  }
  const Ranges experts = EvenRuns(count, rewriter.members());
  for (Node& node : rewriter.old_nodes()) {
    rewriter.Enter(node.layer);
    if (auto sort = CopyAs<ops::SortByExpert>(node.op)) {
      rewriter.ReadAll(sort->choices);
      sort->first_expert = static_cast<int>(experts[member].first);
      list.symbols[sort->permutation.rows.symbol].rows = RowKind::kExpertGroup;
      list.symbols[sort->permutation.starts.symbol].width = experts[member].count + 1;
      rewriter.Add(*sort);
    } else if (auto permute = CopyAs<ops::Permute>(node.op)) {
      rewriter.ReadAll(permute->x);
      rewriter.Add(*permute);
    } else if (auto linear = CopyAs<ops::GroupedLinear>(node.op)) {
      rewriter.SliceRows(linear->weight.values, ColumnsOf(experts, linear->out.cols), part);
      linear->experts.count = static_cast<int>(experts[member].count);
      rewriter.Add(*linear);
    } else if (auto bias = CopyAs<ops::AddExpertBias>(node.op)) {
      rewriter.TakeValues(bias->bias, ColumnsOf(experts, bias->out.cols));
      rewriter.Add(*bias);
    } else if (auto unpermute = CopyAs<ops::Unpermute>(node.op)) {
      rewriter.ReadAll(unpermute->weights);
      rewriter.WriteTerm(unpermute->out);
      rewriter.Add(*unpermute);
    } else {
      rewriter.AddOnOwnRows(std::move(node.op));
    }
  }
  return absl::OkStatus();
}

}  // namespace octet
