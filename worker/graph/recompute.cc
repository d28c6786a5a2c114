#include <algorithm>
#include <optional>
#include <utility>

#include "worker/graph/passes.h"

namespace octet {
namespace {

using ops::Access;

// The results of an op that can be in FP8.
struct Results final : ops::OperandVisitor {
  explicit Results(ops::AnyOp& op) { op.Operands(*this); }

  void OnTensor(Tensor&, Access) override {}
  void OnResult(Operand& operand, Access access) override {
    (access == Access::kRewrite ? rewritten : written) = &operand;
  }

  Operand* written = nullptr;
  Operand* rewritten = nullptr;
};

class RecomputePass {
 public:
  RecomputePass(const MemoryPolicy& policy, OpList& list)
      : policy_(policy), list_(list), facts_(list.symbols.size()) {}

  void Run() {
    const auto first = std::ranges::find(list_.nodes, Phase::kBackward, &Node::phase);
    backward_.assign(std::make_move_iterator(first), std::make_move_iterator(list_.nodes.end()));
    list_.nodes.erase(first, list_.nodes.end());
    Survey();
    ChooseDropped();
    FollowInputs();
    for (size_t place = 0; place < backward_.size(); ++place) SettleRewrite(place);
    for (Node& node : backward_) {
      ForEachOperand(node.op, [&](Tensor& tensor, Access access) {
        if (access == Access::kRead) tensor = Available(tensor);
        if (access == Access::kRewrite) {
          Facts& facts = facts_[tensor.symbol];
          tensor = facts.again = NewCopyOf(tensor);
        }
      });
      list_.nodes.push_back(std::move(node));
    }
    DropUnreadTransposes();
  }

 private:
  struct Facts {
    // The forward ops that write it, and then add to it.
    std::vector<int> writers;
    bool read_by_later_layer = false;
    bool read_by_backward = false;
    bool dropped = false;
    // What holds its values again in backward.
    Tensor again;
    // The transposed FP8 codes that its op writes in its place.
    int transposed_codes = -1;
  };

  int LayerOf(const Facts& facts) const { return list_.nodes[facts.writers.front()].layer; }

  // Ranks that share an activation unevenly must still decide alike.
  int64_t WidthOf(int symbol) const {
    const int64_t whole = list_.symbols[symbol].whole_width;
    return whole > 0 ? whole : list_.ValuesPerToken(symbol);
  }

  void Survey() {
    for (int place = 0; place < std::ssize(list_.nodes); ++place) {
      Node& node = list_.nodes[place];
      ForEachOperand(node.op, [&](Tensor& tensor, Access access) {
        Facts& facts = facts_[tensor.symbol];
        if (access != Access::kRead) facts.writers.push_back(place);
        if (!facts.writers.empty() && LayerOf(facts) != node.layer)
          facts.read_by_later_layer = true;
        const Symbol& symbol = list_[tensor];
        if (symbol.transposed && symbol.stands_for >= 0)
          facts_[symbol.stands_for].transposed_codes = tensor.symbol;
        if (symbol.saved_for >= 0) facts_[symbol.saved_for].read_by_backward = true;
      });
    }
    for (Node& node : backward_) {
      ForEachOperand(node.op, [&](Tensor& tensor, Access access) {
        facts_[tensor.symbol].read_by_backward |= access == Access::kRead;
      });
    }
  }

  void ChooseDropped() {
    std::vector<int> widest(list_.layers, -1);
    for (int symbol = 0; symbol < std::ssize(facts_); ++symbol) {
      Facts& facts = facts_[symbol];
      if (facts.writers.empty() || facts.read_by_later_layer) continue;
      const int layer = LayerOf(facts);
      if (layer < 0 || layer >= list_.layers) continue;
      const Recompute level = policy_.RecomputeOf(layer, list_.layers);
      const ops::AnyOp& op = list_.nodes[facts.writers.front()].op;
      const int64_t width = WidthOf(symbol);
      // A statistic of each row is not worth running its op again.
      facts.dropped = level == Recompute::kLayer ||
                      (level >= Recompute::kCheapOps && op.is_cheap() && width > 1);
      ops::Cost cost;
      if (level == Recompute::kWidestGemm && facts.read_by_backward && op.GetCost(cost) &&
          cost.gemm_flops > 0 && (widest[layer] < 0 || width >= WidthOf(widest[layer])))
        widest[layer] = symbol;
    }
    for (const int symbol : widest) {
      if (symbol >= 0) facts_[symbol].dropped = true;
    }
  }

  // An op that saves codes for its input cannot run again from those. Its results are dropped with
  // that input, or not at all.
  void FollowInputs() {
    for (size_t symbol = 0; symbol < facts_.size(); ++symbol) {
      const int input = list_.symbols[symbol].saved_for;
      if (input < 0) continue;
      ForEachOperand(list_.nodes[facts_[symbol].writers.front()].op, [&](Tensor& tensor, Access) {
        facts_[tensor.symbol].dropped = facts_[input].dropped;
      });
    }
  }

  // Takes up or declines an op's offer to write a forward result again. The kernels write it in FP8
  // exactly if they write their own result so. Transposed codes cost them next to nothing.
  void SettleRewrite(size_t place) {
    const Results results(backward_[place].op);
    if (results.rewritten == nullptr) return;
    const int result = std::exchange(*results.rewritten, {}).values.symbol;
    const bool fp8 = IsFp8(results.written->dtype());
    const int wanted = fp8 ? facts_[result].transposed_codes : result;
    if (wanted < 0 || !facts_[wanted].read_by_backward || !(fp8 || facts_[wanted].dropped) ||
        !DelayReader(wanted, place)) {
      return;
    }

    (fp8 ? results.rewritten->transposed : results.rewritten->values) = list_.TensorOf(wanted);
  }

  // Moves the one op before `place` that reads the symbol to just after it, if nothing between
  // changes that op's inputs or needs its results.
  bool DelayReader(int symbol, size_t place) {
    std::optional<size_t> reader;
    const int layer = backward_[place].layer;
    for (size_t before = place; before-- > 0;) {
      if (backward_[before].layer > layer + 1) break;
      if (!Touches(backward_[before], symbol, /*writes=*/false)) continue;
      if (reader) return false;
      reader = before;
    }
    if (!reader) return true;
    bool is_free = true;
    ForEachOperand(backward_[*reader].op, [&](Tensor& tensor, Access access) {
      if (access != Access::kRead) is_free &= !list_[tensor].is_activation();
      for (size_t between = *reader + 1; between <= place; ++between)
        is_free &= !Touches(backward_[between], tensor.symbol, /*writes=*/true);
    });
    const auto at = [&](size_t index) { return backward_.begin() + index; };
    if (is_free) std::rotate(at(*reader), at(*reader + 1), at(place + 1));
    return is_free;
  }

  // The tensor as backward can read it from here on.
  Tensor Available(const Tensor& tensor) {
    Facts& facts = facts_[tensor.symbol];
    if (facts.again) return facts.again;
    if (facts.writers.empty()) return tensor;
    // Backward starts with the last layer, whose results are then still there.
    const int layer = LayerOf(facts);
    if (layer == list_.layers || (facts.dropped && layer + 1 == list_.layers)) return tensor;
    if (!facts.dropped) {
      list_.symbols[tensor.symbol].saved = true;
      return tensor;
    }
    for (const int writer : facts.writers) RunAgain(list_.nodes[writer]);
    return facts.again;
  }

  Tensor NewCopyOf(const Tensor& tensor) {
    Symbol copy = list_[tensor];
    copy.saved = false;
    return list_.Declare(copy);
  }

  void RunAgain(Node node) {
    node.phase = Phase::kRecompute;
    ForEachOperand(node.op, [&](Tensor& tensor, Access access) {
      if (access != Access::kWrite) {
        tensor = Available(tensor);
        return;
      }
      Facts& facts = facts_[tensor.symbol];
      tensor = NewCopyOf(tensor);
      if (facts.dropped && !facts.again) facts.again = tensor;
    });
    list_.nodes.push_back(std::move(node));
  }

  void DropUnreadTransposes() {
    std::vector<bool> is_read(list_.symbols.size());
    for (Node& node : list_.nodes) {
      ForEachOperand(node.op, [&](Tensor& tensor, Access access) {
        if (access == Access::kRead) is_read[tensor.symbol] = true;
      });
    }
    for (Node& node : list_.nodes) {
      Operand* const result = Results(node.op).written;
      if (result != nullptr && result->values && result->transposed &&
          !is_read[result->transposed.symbol]) {
        result->transposed = {};
      }
    }
  }

  const MemoryPolicy& policy_;
  OpList& list_;
  // Of the symbols that there were before this pass.
  std::vector<Facts> facts_;
  std::vector<Node> backward_;
};

}  // namespace

void PlanRecompute(const MemoryPolicy& policy, OpList& list) { RecomputePass(policy, list).Run(); }

}  // namespace octet
