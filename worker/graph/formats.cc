#include <map>
#include <utility>

#include "kernels/ops/cast.h"
#include "worker/graph/passes.h"

namespace octet {
namespace {

using ops::Access;
using ops::Axis;

// Finds what the GEMMs read, and how else those activations are used.
class Survey final : public ops::OperandVisitor {
 public:
  struct Use {
    int writes = 0;
    int plain_reads = 0;
    // Where its op would take FP8 codes for it.
    Operand* slot = nullptr;
    // The readers that take its codes if there are no values.
    std::vector<Operand*> indifferent;
    // The place in `codes` of its present values, or -1.
    int codes = -1;
  };
  // The FP8 form of one activation between two writes to it.
  struct Codes {
    Tensor source;
    size_t first_reader = 0;
    int linear = 0;
    std::vector<std::pair<Operand*, Axis>> readers;
  };

  explicit Survey(OpList& list) : uses(list.symbols.size()), list_(list) {
    for (; place_ < list.nodes.size(); ++place_) {
      ops::AnyOp& op = list.nodes[place_].op;
      ForEachOperand(op, [&](Tensor& tensor, Access) {
        if (list[tensor].linear >= 0) linear_ = list[tensor].linear;
      });
      op.Operands(*this);
    }
  }

  void ReadFactor(Operand& operand, Axis axis) override {
    if (!list_[operand.values].is_activation()) return;
    int& index = uses[operand.values.symbol].codes;
    if (index < 0) {
      index = static_cast<int>(codes.size());
      codes.push_back({operand.values, place_, linear_});
    }
    codes[index].readers.emplace_back(&operand, axis);
  }

  void ReadValuesOrCodes(Operand& operand) override {
    uses[operand.values.symbol].indifferent.push_back(&operand);
  }

  std::vector<Use> uses;
  std::vector<Codes> codes;

 private:
  void OnTensor(Tensor& tensor, Access access) override {
    Use& use = uses[tensor.symbol];
    if (access == Access::kRead) {
      ++use.plain_reads;
    } else {
      ++use.writes;
      use.codes = -1;
    }
  }
  void OnResult(Operand& operand, Access access) override {
    if (access == Access::kRewrite) return;
    OnTensor(operand.values, access);
    uses[operand.values.symbol].slot = &operand;
  }

  const OpList& list_;
  size_t place_ = 0;
  int linear_ = 0;
};

void UseFp8(const Fp8Recipe& recipe, OpList& list) {
  const Survey survey(list);
  std::multimap<size_t, ops::Cast> casts;
  for (const auto& [source, first_reader, linear, readers] : survey.codes) {
    const Survey::Use& use = survey.uses[source.symbol];
    const bool fused = use.slot != nullptr && use.writes == 1 && use.plain_reads == 0;
    Symbol symbol = list[source];
    symbol.dtype = symbol.is_gradient ? recipe.gradient_format : DType::kE4M3;
    symbol.linear = linear;
    symbol.stands_for = fused ? source.symbol : -1;

    Operand codes;
    const auto layout = [&](Axis axis) {
      symbol.transposed = axis == Axis::kRows;
      Tensor& tensor = symbol.transposed ? codes.transposed : codes.values;
      if (!tensor) tensor = list.Declare(symbol);
      return symbol.transposed ? Operand{.transposed = tensor} : Operand{tensor};
    };
    // Some kernels make the transposed layout from the other.
    if (fused) layout(Axis::kColumns);
    for (const auto& [operand, axis] : readers) *operand = layout(axis);
    if (fused) {
      for (Operand* operand : use.indifferent) *operand = layout(Axis::kColumns);
      *use.slot = codes;
    } else {
      casts.emplace(first_reader, ops::Cast{source, codes});
    }
  }

  std::vector<Node> nodes = std::exchange(list.nodes, {});
  for (size_t place = 0; place < nodes.size(); ++place) {
    for (auto [cast, end] = casts.equal_range(place); cast != end; ++cast)
      list.nodes.push_back({cast->second, nodes[place].layer, nodes[place].phase});
    list.nodes.push_back(std::move(nodes[place]));
  }
}

}  // namespace

void ChooseFormats(const Precision& precision, OpList& list) {
  for (Symbol& symbol : list.symbols) {
    const bool is_coded = symbol.of_fp8_head && symbol.is_gradient;
    symbol.dtype =
        symbol.dtype.value_or(is_coded ? precision.recipe.gradient_format : precision.activations);
  }
  for (Node& node : list.nodes) {
    ForEachOperand(node.op, [&](Tensor& tensor, Access) {
      const bool is_absent = list[tensor].of_fp8_head && !precision.has_fp8_head();
      tensor = is_absent ? Tensor{} : list.TensorOf(tensor.symbol);
    });
  }
  if (precision.fp8) UseFp8(precision.recipe, list);
}

}  // namespace octet
