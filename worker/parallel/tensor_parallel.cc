#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "kernels/ops/concat.h"
#include "kernels/ops/dropout.h"
#include "kernels/ops/elementwise.h"
#include "kernels/ops/embedding.h"
#include "kernels/ops/gates.h"
#include "kernels/ops/gelu.h"
#include "kernels/ops/glu.h"
#include "kernels/ops/lora.h"
#include "worker/objectives/cross_entropy.h"
#include "worker/parallel/heads.h"
#include "worker/parallel/passes.h"

// The heads and the MLPs' activation functions say which columns each member needs. Those needs
// pass back through the ops before them, up to a Linear, whose weight is then split by its outputs.
// A Linear that reads split columns is split by its inputs, and writes one term of its result.

namespace octet {
namespace {

// Runs of a Linear's inputs or outputs end on tiles and on NF4's blocks, where that is possible.
Ranges AlignedRuns(int64_t count, int members) {
  int64_t unit = std::gcd<int64_t>(count, 64);
  while (unit > 1 && count / unit < members) unit /= 2;
  return EvenRuns(count, members, unit);
}

// Columns that several members need are computed once, by each of them in part.
ColumnShares WithoutRepeats(const ColumnShares& needed) {
  ColumnShares own = needed;
  for (size_t member = 0; member < needed.size(); ++member) {
    for (size_t i = 0; i < needed[member].size(); ++i) {
      const Range& run = needed[member][i];
      const auto shares = [&](const Ranges& other) { return other[i] == run; };
      const Range part = AlignedRuns(
          run.count,
          std::ranges::count_if(
              needed, shares))[std::count_if(needed.begin(), needed.begin() + member, shares)];
      own[member][i] = {run.first + part.first, part.count};
    }
  }
  return own;
}

// Those within `part`, counted from its start.
ColumnShares Within(ColumnShares columns, const Range& part) {
  for (Ranges& own : columns) {
    for (Range& run : own) run = {run.Within(part).first - part.first, run.Within(part).count};
    std::erase_if(own, [](const Range& run) { return run.count == 0; });
  }
  return columns;
}

class TensorPass {
 public:
  TensorPass(const ParameterTable& table, int member, OpList& list, ModelPart& part)
      : table_(table),
        list_(list),
        part_(part),
        rewriter_(list, Dimension::kTensor, list.parallelism.tensor, member,
                  RowKind::kTensorGroup) {}

  absl::Status Run() {
    OCTET_ASSIGN_OR_RETURN(const HeadSplit heads, HeadSplit::Plan(rewriter_));
    for (const auto& [symbol, columns] : heads.columns())
      columns_[symbol] = WithoutRepeats(columns);
    std::vector<Node>& nodes = rewriter_.old_nodes();
    for (const Node& node : nodes) PlanForward(node.op);
    for (auto place = std::ssize(nodes) - 1; place >= 0; --place) PlanBackward(nodes[place].op);
    OCTET_RETURN_IF_ERROR(CheckWidths());

    for (Node& node : nodes) {
      rewriter_.Enter(node.layer);
      if (&node == &nodes.back()) {
        AddLoss(node);
      } else if (!heads.Add(node.op, rewriter_) && !AddLinear(node.op) && !AddAdapter(node.op) &&
                 !AddElementwise(node.op) && !AddLookup(node.op)) {
        OCTET_RETURN_IF_ERROR(rewriter_.AddUnsplit(node.op));
      }
    }
    return absl::OkStatus();
  }

 private:
  int members() const { return rewriter_.members(); }
  bool IsPlanned(const Tensor& tensor) const { return columns_.contains(tensor.symbol); }
  int64_t VocabularySize() const {
    return table_.all[table_.embedding].parts.front().shape.front();
  }

  void PlanForward(const ops::AnyOp& op) {
    // Experts and the head have such ops too, on other rows.
    const auto is_of_mlp = [&](const Tensor& out) { return list_[out].rows == RowKind::kTokens; };
    const auto plan_gate = [&](const Tensor& x, const Tensor& gates, const Tensor& out) {
      if (IsPlanned(x)) columns_[gates.symbol] = columns_[out.symbol] = columns_[x.symbol];
    };
    if (const auto* glu = op.As<ops::Glu>(); glu != nullptr && is_of_mlp(glu->gate_up)) {
      const Ranges runs = AlignedRuns(glu->out.cols(), members());
      columns_[glu->out.values.symbol] = ColumnsOf(runs);
      columns_[glu->gate_up.symbol] =
          Joined({ColumnsOf(runs), ColumnsOf(runs, 1, glu->out.cols())});
    } else if (const auto* gelu = op.As<ops::Gelu>(); gelu != nullptr && is_of_mlp(gelu->up)) {
      columns_[gelu->up.symbol] = columns_[gelu->out.values.symbol] =
          ColumnsOf(AlignedRuns(gelu->up.cols, members()));
    } else if (const auto* gate = op.As<ops::SigmoidGate>()) {
      plan_gate(gate->x, gate->gates, gate->out.values);
    } else if (const auto* norm = op.As<ops::GatedNorm>()) {
      plan_gate(norm->x, norm->gates, norm->out.values);
    }
  }

  void PlanBackward(const ops::AnyOp& op) {
    if (const auto* concat = op.As<ops::Concat>(); concat != nullptr && IsPlanned(concat->joint)) {
      int64_t first = 0;
      for (const Tensor& part : concat->parts) {
        if (part)
          columns_[part.symbol] = Within(columns_[concat->joint.symbol], {first, part.cols});
        first += part.cols;
      }
    } else if (const auto* split = op.As<ops::SplitGates>();
               split != nullptr && IsPlanned(split->qkv) && IsPlanned(split->gates)) {
      ColumnShares& joint = columns_[split->joint.symbol] = columns_[split->qkv.symbol];
      // Each query head is followed by its gates.
      for (Ranges& own : joint) {
        for (Range& run : own) run.first += std::min(run.first, split->gates.cols);
        own.front().count *= 2;
      }
    }
  }

  absl::Status CheckWidths() const {
    if (VocabularySize() < members())
      return rewriter_.Refuse(absl::StrCat("the model's vocab_size is ", VocabularySize()));
    for (const auto& [symbol, columns] : columns_) {
      for (const Ranges& own : columns) {
        if (!own.empty() && std::ranges::count(own, 0, &Range::count) == 0) continue;
        return rewriter_.Refuse("the model's intermediate_size or head_dim has too few columns");
      }
    }
    return absl::OkStatus();
  }

  bool AddLinear(const ops::AnyOp& op) {
    if (auto bias = CopyAs<ops::AddBias>(op); bias && rewriter_.ColumnsIn(bias->out) != nullptr) {
      rewriter_.TakeValues(bias->bias, *rewriter_.ColumnsIn(bias->out));
      rewriter_.Add(*bias);
      return true;
    }
    auto linear = CopyAs<ops::Linear>(op);
    if (!linear) return false;
    if (const ColumnShares* inputs = rewriter_.ColumnsIn(linear->x.values)) {
      rewriter_.SliceColumns(linear->weight.values, *inputs, part_);
      rewriter_.WriteTerm(linear->out);
    } else if (IsPlanned(linear->out)) {
      const ColumnShares& outputs = columns_[linear->out.symbol];
      rewriter_.ReadAll(linear->x.values);
      rewriter_.SliceRows(linear->weight.values, outputs, part_);
      rewriter_.WriteColumns(linear->out, outputs);
    } else {
      return false;
    }
    rewriter_.Add(*linear);
    return true;
  }

  // Of A and B, the one on the side of the split columns is split with them.
  bool AddAdapter(const ops::AnyOp& op) {
    if (auto dropout = CopyAs<ops::Dropout>(op);
        dropout && !rewriter_.IsTerm(dropout->x) && list_[dropout->x].rows != RowKind::kTokens) {
      list_.symbols[dropout->mask.noise.symbol].index = static_cast<int>(BatchInput::kGroupNoise);
      if (const ColumnShares* columns = rewriter_.ColumnsIn(dropout->x)) {
        dropout->mask.first_col = (*columns)[rewriter_.member()].front().first;
        rewriter_.WriteColumns(dropout->out, *columns);
      }
      rewriter_.Add(*dropout);
    } else if (auto down = CopyAs<ops::LoraDown>(op); down && rewriter_.ColumnsIn(down->x.values)) {
      rewriter_.SliceColumns(down->a, *rewriter_.ColumnsIn(down->x.values), part_);
      rewriter_.WriteTerm(down->hidden);
      rewriter_.Add(*down);
    } else if (auto up = CopyAs<ops::LoraUp>(op); up && rewriter_.IsTerm(up->out)) {
      rewriter_.Add(*up);
    } else if (up && rewriter_.ColumnsIn(up->out) != nullptr) {
      const ColumnShares& outputs = *rewriter_.ColumnsIn(up->out);
      for (auto& [b, hidden, out] : up->term.parts) {
        if (!b) continue;
        rewriter_.SliceColumns(b, Within(outputs, {out.first, out.count}), part_);
        out = {CountBefore(outputs[rewriter_.member()], out.first), b.cols};
      }
      rewriter_.ReadAll(up->term.hidden);
      // The Linear comes last again, so that the adapters can move into its GEMM.
      std::swap(list_.nodes.end()[-2], list_.nodes.back());
      rewriter_.Add(*up);
    } else {
      return false;
    }
    return true;
  }

  bool AddElementwise(ops::AnyOp op) {
    if (!op.As<ops::Glu>() && !op.As<ops::Gelu>() && !op.As<ops::SigmoidGate>() &&
        !op.As<ops::GatedNorm>() && !op.As<ops::Concat>() && !op.As<ops::SplitGates>()) {
      return false;
    }
    bool is_split = true;
    ForEachOperand(op, [&](Tensor& tensor, ops::Access) {
      is_split &= !list_[tensor].is_activation() || IsPlanned(tensor);
    });
    if (is_split) rewriter_.AddInColumns(std::move(op), columns_);
    return is_split;
  }

  bool AddLookup(const ops::AnyOp& op) {
    if (auto lookup = CopyAs<ops::Embedding>(op);
        lookup && list_[lookup->table].index == table_.embedding) {
      SliceTable(lookup->table);
      rewriter_.WriteTerm(lookup->out);
      rewriter_.Add(*lookup);
    } else if (auto targets = CopyAs<ops::GatherRows>(op)) {
      // From here on every member has all targets, and one term of their gradients.
      rewriter_.ReadAll(targets->source);
      rewriter_.Add(*targets);
    } else {
      return false;
    }
    return true;
  }

  void SliceTable(Tensor& table) {
    const Ranges tokens = EvenRuns(VocabularySize(), members());
    part_.vocabulary = tokens[rewriter_.member()];
    rewriter_.SliceRows(table, ColumnsOf(tokens), part_, kVocabularyMultiple);
  }

  void AddLoss(Node& loss) {
    ForEachOperand(loss.op, [&](Tensor& tensor, ops::Access) {
      if (list_[tensor].kind != Symbol::Kind::kParameter) return;
      if (list_[tensor].index == table_.head) return SliceTable(tensor);
      rewriter_.TakeValues(tensor, ColumnsOf(EvenRuns(VocabularySize(), members())),
                           RoundUp(part_.vocabulary.count, kVocabularyMultiple));
    });
    SliceVocabulary(loss, part_.vocabulary, list_);
    rewriter_.Add(loss.op);
  }

  const ParameterTable& table_;
  OpList& list_;
  ModelPart& part_;
  Rewriter rewriter_;
  // By symbol: the columns that each member is to compute.
  std::map<int, ColumnShares> columns_;
};

}  // namespace

absl::Status SplitTensors(const ParameterTable& table, int member, OpList& list, ModelPart& part) {
  return TensorPass(table, member, list, part).Run();
}

}  // namespace octet
