#include <algorithm>
#include <map>
#include <utility>

#include "kernels/ops/cast.h"
#include "kernels/ops/elementwise.h"
#include "worker/graph/passes.h"

namespace octet {
namespace {

using ops::Access;

class Recorder final : public ops::Tape {
 public:
  explicit Recorder(OpList& list) : list_(list) {
    needs_.reserve(list.symbols.size());
    for (const Symbol& symbol : list.symbols) needs_.push_back(symbol.trained);
  }

  // Notes which results depend on something that trains, and returns whether the op's do.
  bool Propagate(Node& node) {
    bool active = false;
    ForEachOperand(node.op, [&](Tensor& tensor, Access access) {
      active |= (access == Access::kRead && Needs(tensor)) || list_[tensor].trained;
    });
    ForEachOperand(node.op, [&](Tensor& tensor, Access access) {
      const bool is_index = list_[tensor].dtype == DType::kI32;
      if (active && access != Access::kRead && !is_index) needs_[tensor.symbol] = true;
    });
    return active;
  }

  void Differentiate(Node& node, bool active, bool is_last) {
    node_ = &node;
    bool is_used = is_last;
    ForEachOperand(node.op, [&](Tensor& tensor, Access access) {
      is_used |= access != Access::kRead && gradients_.contains(tensor.symbol);
    });
    if (active && is_used) Require(node.op.Backward(*this), node, "it needs a backward rule");
    for (const auto& [input, term] : std::exchange(later_terms_, {})) AddTerm(input, term);
    ForEachOperand(node.op, [&](Tensor& tensor, Access access) {
      if (access == Access::kWrite) gradients_.erase(tensor.symbol);
    });
  }

  std::vector<Node> TakeNodes() { return std::move(nodes_); }

  Tensor GradientOf(const Tensor& result) override {
    const auto gradient = gradients_.find(result.symbol);
    Require(gradient != gradients_.end(), *node_, "each of its results must lead to the loss");
    return gradient->second;
  }

  bool Needs(const Tensor& input) const override { return input && needs_[input.symbol]; }

  GradientSink Sink(const Tensor& input) override {
    if (!input) return {};
    if (Symbol parameter = list_[input]; parameter.kind == Symbol::Kind::kParameter) {
      if (!parameter.trained) return {};
      parameter.kind = Symbol::Kind::kParameterGradient;
      return {list_.Declare(parameter)};
    }
    const auto known = gradients_.find(input.symbol);
    if (known == gradients_.end()) return {Fresh(input)};
    // Both terms of a sum have its gradient. One may add to that only once the other is through.
    Tensor& gradient = known->second;
    const auto shares = [&](const auto& entry) { return entry.second.symbol == gradient.symbol; };
    if (std::ranges::count_if(gradients_, shares) > 1) {
      const Tensor copy = NewGradient(input);
      Add(ops::Cast{gradient, {copy}});
      gradient = copy;
    }
    return {gradient, /*accumulate=*/true};
  }

  Tensor Fresh(const Tensor& input) override {
    const Tensor gradient = NewGradient(input);
    if (Needs(input) && !gradients_.emplace(input.symbol, gradient).second)
      later_terms_.emplace_back(input, gradient);
    return gradient;
  }

  void PassOn(const Tensor& result, const Tensor& input) override {
    if (!Needs(input)) return;
    const Tensor gradient = GradientOf(result);
    if (!gradients_.emplace(input.symbol, gradient).second) AddTerm(input, gradient);
  }

  void Add(ops::AnyOp op) override {
    nodes_.push_back({std::move(op), node_->layer, Phase::kBackward});
  }

 private:
  Tensor NewGradient(const Tensor& of) {
    const Symbol& value = list_[of];
    return list_.Declare(
        {.width = value.width, .rows = value.rows, .dtype = value.dtype, .is_gradient = true});
  }

  void AddTerm(const Tensor& input, const Tensor& term) {
    const Tensor sum = Sink(input).tensor;
    Add(ops::Add{sum, term, sum});
  }

  OpList& list_;
  // By forward symbol.
  std::vector<bool> needs_;
  // Of the forward results whose op backward has not reached yet.
  std::map<int, Tensor> gradients_;
  // Inputs, each with a further term of its gradient that the current rule writes.
  std::vector<std::pair<Tensor, Tensor>> later_terms_;
  const Node* node_ = nullptr;
  std::vector<Node> nodes_;
};

}  // namespace

void AddBackward(OpList& list) {
  Recorder tape(list);
  std::vector<bool> active;
  active.reserve(list.nodes.size());
  for (Node& node : list.nodes) active.push_back(tape.Propagate(node));
  Require(active.back() || !list.ends_in_loss, list.nodes.back(),
          "the loss must depend on something that trains");
  for (size_t place = list.nodes.size(); place-- > 0;)
    tape.Differentiate(list.nodes[place], active[place], place + 1 == list.nodes.size());
  if (list.ends_in_loss) list.nodes.pop_back();
  for (Node& node : tape.TakeNodes()) list.nodes.push_back(std::move(node));
}

}  // namespace octet
