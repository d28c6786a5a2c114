#include "worker/parallel/heads.h"
#include "worker/parallel/passes.h"

namespace octet {

absl::Status SplitContext(int member, OpList& list) {
  Rewriter rewriter(list, Dimension::kContext, list.parallelism.context, member,
                    RowKind::kAllTokens);
  OCTET_ASSIGN_OR_RETURN(const HeadSplit heads, HeadSplit::Plan(rewriter));
  for (const Node& node : rewriter.old_nodes()) {
    rewriter.Enter(node.layer);
    if (!heads.Add(node.op, rewriter)) OCTET_RETURN_IF_ERROR(rewriter.AddUnsplit(node.op));
  }
  return absl::OkStatus();
}

}  // namespace octet
