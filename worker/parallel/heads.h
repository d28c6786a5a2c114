#pragma once

#include "worker/parallel/rewriter.h"

namespace octet {

// Gives each member of a group some heads of the ops that need whole samples: attention with its
// RoPE and its sinks, and the delta rule with its convolution. Where there are more members than
// key heads, several members have the same one.
class HeadSplit {
 public:
  // Finds the columns of those ops' activations, or refuses.
  static absl::StatusOr<HeadSplit> Plan(Rewriter& rewriter);

  // Adds the op to the new list if it is one of those, and says whether it was.
  bool Add(const ops::AnyOp& op, Rewriter& rewriter) const;

  // By the symbol of each activation that those ops read or write.
  const std::map<int, ColumnShares>& columns() const { return columns_; }

 private:
  absl::Status PlanOp(const ops::AnyOp& op, const Rewriter& rewriter);

  std::map<int, ColumnShares> columns_;
};

}  // namespace octet
