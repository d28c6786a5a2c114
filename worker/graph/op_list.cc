#include "worker/graph/op_list.h"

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

int64_t OpList::ValuesPerToken(int symbol) const {
  const RowKind rows = symbols[symbol].rows;
  if (rows == RowKind::kMicroBatch) return 0;
  return symbols[symbol].width * (rows == RowKind::kRouted ? experts.per_token : 1);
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
