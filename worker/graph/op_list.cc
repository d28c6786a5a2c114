#include "worker/graph/op_list.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

namespace octet {

Tensor OpList::Declare(const Symbol& symbol) {
  symbols.push_back(symbol);
  return TensorOf(static_cast<int>(symbols.size()) - 1);
}

Tensor OpList::TensorOf(int symbol) const {
  const Symbol& facts = symbols[symbol];
  return {.dtype = facts.dtype.value_or(DType::kBF16),
          .rows = facts.transposed ? facts.width : facts.height,
          .cols = facts.transposed ? facts.height : facts.width,
          .symbol = symbol};
}

RowCounts OpList::CountRows(int64_t tokens, int64_t targets, int64_t logits) const {
  const auto most = static_cast<int>(DivideUp(experts.count, parallelism.expert));
  const ops::ExpertShape own = {most, std::min(most, experts.per_token)};
  return {tokens, targets, logits, own.RoutedRows(tokens * parallelism.expert), parallelism};
}

int64_t OpList::RowsPerToken(RowKind kind) const {
  if (kind == RowKind::kMicroBatch) return 0;
  const int64_t targets = parallelism.tensor;
  return RowCounts{1, targets, targets, experts.per_token, parallelism}.of(kind);
}

int64_t OpList::ValuesPerToken(int symbol) const {
  return symbols[symbol].width * RowsPerToken(symbols[symbol].rows);
}

bool Touches(Node& node, int symbol, bool writes) {
  bool found = false;
  ForEachOperand(node.op, [&](Tensor& tensor, ops::Access access) {
    found |= tensor.symbol == symbol && access != ops::Access::kRewrite &&
             writes == (access != ops::Access::kRead);
  });
  return found;
}

void Require(bool holds, const Node& node, std::string_view rule) {
  if (holds) return;
  std::cerr << "the op `" << node.op.name() << "` in layer " << node.layer
            << " breaks a rule: " << rule << '\n';
  std::abort();
}

}  // namespace octet
