#include "worker/parallel/heads.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/ops/attention_sinks.h"
#include "kernels/ops/causal_conv.h"
#include "kernels/ops/delta_rule.h"
#include "kernels/ops/normed_rope.h"

namespace octet {
namespace {

// By member.
struct Heads {
  Ranges queries;
  Ranges keys;
};

// There are no more members than query heads.
Heads ShareHeads(const AttentionShape& shape, int members) {
  const int64_t group = shape.heads / shape.kv_heads;
  Heads heads;
  if (members <= shape.kv_heads) {
    heads.keys = EvenRuns(shape.kv_heads, members);
    for (const Range& own : heads.keys)
      heads.queries.push_back({own.first * group, own.count * group});
    return heads;
  }
  // The first key heads get the fewest members, so that the first member has the most work.
  const Ranges sharers = EvenRuns(members, shape.kv_heads);
  for (int key = 0; key < shape.kv_heads; ++key) {
    for (const Range& own : EvenRuns(group, sharers[shape.kv_heads - 1 - key].count)) {
      heads.queries.push_back({key * group + own.first, own.count});
      heads.keys.push_back({key, 1});
    }
  }
  return heads;
}

AttentionShape OwnShape(const AttentionShape& shape, const Rewriter& rewriter) {
  const Heads heads = ShareHeads(shape, rewriter.members());
  return {static_cast<int>(heads.queries[rewriter.member()].count),
          static_cast<int>(heads.keys[rewriter.member()].count), shape.head_dim};
}

ColumnShares QkvColumns(const AttentionShape& shape, int members) {
  const Heads heads = ShareHeads(shape, members);
  return Joined({ColumnsOf(heads.queries, shape.head_dim),
                 ColumnsOf(heads.keys, shape.head_dim, shape.query_width()),
                 ColumnsOf(heads.keys, shape.head_dim, shape.query_width() + shape.kv_width())});
}

// The value heads that follow each member's key heads.
Ranges ValueHeads(const ops::DeltaShape& shape, int members) {
  return EvenRuns(shape.value_heads, members, shape.group());
}

absl::Status CheckCount(int heads, const char* kind, const Rewriter& rewriter) {
  if (heads >= rewriter.members()) return absl::OkStatus();
  return rewriter.Refuse(
      absl::StrCat("the model has only ", heads, " ", kind, heads == 1 ? "" : "s"));
}

// The context group splits a rank's heads again, and all ranks must refuse that alike.
absl::Status CheckShares(const Ranges& heads, const char* kind, const Rewriter& rewriter) {
  const int context = rewriter.list().parallelism.context;
  if (rewriter.dimension() != Dimension::kTensor ||
      std::ranges::min(heads, {}, &Range::count).count >= context) {
    return absl::OkStatus();
  }
  return rewriter.Refuse(absl::StrCat("that leaves a rank fewer ", kind, "s than the ", context,
                                      " ranks of sharding.context"));
}

}  // namespace

absl::StatusOr<HeadSplit> HeadSplit::Plan(Rewriter& rewriter) {
  HeadSplit split;
  // RoPE and the convolution follow the op that reads their results.
  const std::vector<Node>& nodes = rewriter.old_nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node)
    OCTET_RETURN_IF_ERROR(split.PlanOp(node->op, rewriter));
  return split;
}

absl::Status HeadSplit::PlanOp(const ops::AnyOp& op, const Rewriter& rewriter) {
  const int members = rewriter.members();
  if (const auto* attention = op.As<ops::Attention>()) {
    const AttentionShape& shape = attention->settings.shape;
    OCTET_RETURN_IF_ERROR(CheckCount(shape.heads, "attention head", rewriter));
    const auto [queries, keys] = ShareHeads(shape, members);
    OCTET_RETURN_IF_ERROR(CheckShares(queries, "attention head", rewriter));
    const auto& [query, key, value] = attention->qkv;
    columns_[query.symbol] = columns_[attention->out.symbol] = ColumnsOf(queries, shape.head_dim);
    columns_[key.symbol] = columns_[value.symbol] = ColumnsOf(keys, shape.head_dim);
    columns_[attention->log_sum_exp.symbol] = ColumnsOf(queries);
  } else if (const auto* rope = op.As<ops::Rope>()) {
    columns_[rope->qkv.symbol] = QkvColumns(rope->rotation.shape, members);
  } else if (const auto* normed = op.As<ops::NormedRope>()) {
    columns_[normed->qkv.symbol] = QkvColumns(normed->rotation.shape, members);
  } else if (const auto* delta = op.As<ops::DeltaRule>()) {
    const ops::DeltaShape& shape = delta->in.shape;
    OCTET_RETURN_IF_ERROR(CheckCount(shape.key_heads, "linear attention key head", rewriter));
    const Ranges keys = EvenRuns(shape.key_heads, members);
    OCTET_RETURN_IF_ERROR(CheckShares(keys, "linear attention key head", rewriter));
    const Ranges values = ValueHeads(shape, members);
    columns_[delta->in.qkv.symbol] =
        Joined({ColumnsOf(keys, shape.key_dim), ColumnsOf(keys, shape.key_dim, shape.key_width()),
                ColumnsOf(values, shape.value_dim, 2 * shape.key_width())});
    columns_[delta->in.gates.symbol] =
        Joined({ColumnsOf(values), ColumnsOf(values, 1, shape.value_heads)});
    columns_[delta->out.symbol] = ColumnsOf(values, shape.value_dim);
  } else if (const auto* conv = op.As<ops::CausalConv>();
             conv != nullptr && columns_.contains(conv->out.symbol)) {
    columns_[conv->x.symbol] = columns_[conv->out.symbol];
  }
  return absl::OkStatus();
}

bool HeadSplit::Add(const ops::AnyOp& op, Rewriter& rewriter) const {
  if (auto attention = CopyAs<ops::Attention>(op)) {
    attention->settings.shape = OwnShape(attention->settings.shape, rewriter);
    rewriter.AddInColumns(*attention, columns_);
  } else if (auto rope = CopyAs<ops::Rope>(op)) {
    rope->rotation.shape = OwnShape(rope->rotation.shape, rewriter);
    rewriter.AddInColumns(*rope, columns_);
  } else if (auto normed = CopyAs<ops::NormedRope>(op)) {
    normed->rotation.shape = OwnShape(normed->rotation.shape, rewriter);
    rewriter.AddInColumns(*normed, columns_);
  } else if (auto sinks = CopyAs<ops::AddSinks>(op)) {
    rewriter.TakeValues(sinks->sinks, columns_.at(sinks->log_sum_exp.symbol));
    rewriter.AddInColumns(*sinks, columns_);
  } else if (auto delta = CopyAs<ops::DeltaRule>(op)) {
    ops::DeltaShape& shape = delta->in.shape;
    const Ranges values = ValueHeads(shape, rewriter.members());
    rewriter.TakeValues(delta->in.a_log, ColumnsOf(values));
    rewriter.TakeValues(delta->in.dt_bias, ColumnsOf(values));
    shape.key_heads = EvenRuns(shape.key_heads, rewriter.members())[rewriter.member()].count;
    shape.value_heads = values[rewriter.member()].count;
    rewriter.AddInColumns(*delta, columns_);
  } else if (auto conv = CopyAs<ops::CausalConv>(op); conv && columns_.contains(conv->x.symbol)) {
    const int64_t taps = conv->filters.size() / conv->x.cols;
    ColumnShares filters = columns_.at(conv->x.symbol);
    for (Ranges& own : filters) {
      for (Range& run : own) run = {run.first * taps, run.count * taps};
    }
    rewriter.TakeValues(conv->filters, filters);
    rewriter.AddInColumns(*conv, columns_);
  } else {
    return false;
  }
  return true;
}

}  // namespace octet
