#include "worker/parallel/rewriter.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "kernels/ops/copy_columns.h"
#include "kernels/ops/fill.h"

namespace octet {
namespace {

Tensor InOneRow(const Tensor& tensor) { return tensor.Shaped(1, tensor.size()); }

struct TakeRunsBackward {
  Tensor d_out;
  Ranges runs;
  GradientSink d_whole;

  static const char* name() { return "slice backward"; }
  void Operands(ops::OperandVisitor& visitor) {
    visitor.Read(d_out);
    visitor.Write(d_whole);
  }
  void RunOn(Backend& backend) const {
    const Tensor whole = InOneRow(d_whole.tensor);
    if (!d_whole.accumulate) backend.Run(ops::Zero{whole});
    for (const auto& [first, count] : runs) {
      backend.Run(ops::CopyColumns{
          d_out, CountBefore(runs, first), {whole, /*accumulate=*/true}, first, count});
    }
  }
};

struct TakeRuns {
  Tensor whole;
  Ranges runs;
  Tensor out;

  static const char* name() { return "slice"; }
  void Operands(ops::OperandVisitor& visitor) {
    visitor.Read(whole);
    visitor.Write(out);
  }
  void Backward(ops::Tape& tape) const {
    tape.Add(TakeRunsBackward{tape.GradientOf(out), runs, tape.Sink(whole)});
  }
  void RunOn(Backend& backend) const {
    if (out.cols > CountOf(runs)) backend.Run(ops::Zero{out});
    for (const auto& [first, count] : runs)
      backend.Run(ops::CopyColumns{InOneRow(whole), first, {out}, CountBefore(runs, first), count});
  }
};

bool NeedsWholeSamples(ops::AnyOp& op) {
  struct Visitor final : ops::OperandVisitor {
    void OnTensor(Tensor&, ops::Access) override {}
    void Batch(ops::Packing&) override { asks = true; }
    bool asks = false;
  } visitor;
  op.Operands(visitor);
  return visitor.asks;
}

}  // namespace

Ranges EvenRuns(int64_t count, int members, int64_t unit) {
  const int64_t units = count / unit;
  Ranges runs;
  for (int member = 0; member < members; ++member) {
    runs.push_back({runs.empty() ? 0 : runs.back().end(),
                    unit * (units / members + (member < units % members ? 1 : 0))});
  }
  return runs;
}

ColumnShares ColumnsOf(const Ranges& runs, int64_t width, int64_t first) {
  ColumnShares columns;
  for (const Range& run : runs) columns.push_back({{first + run.first * width, run.count * width}});
  return columns;
}

ColumnShares Joined(std::initializer_list<ColumnShares> parts) {
  ColumnShares joined(parts.begin()->size());
  for (const ColumnShares& part : parts) {
    for (size_t member = 0; member < joined.size(); ++member)
      std::ranges::copy(part[member], std::back_inserter(joined[member]));
  }
  return joined;
}

Rewriter::Rewriter(OpList& list, Dimension dimension, int members, int member, RowKind all_rows)
    : list_(list),
      old_nodes_(std::exchange(list.nodes, {})),
      dimension_(dimension),
      members_(members),
      member_(member),
      all_rows_(all_rows) {}

void Rewriter::Add(ops::AnyOp op) {
  ForEachOperand(op, [&](Tensor& tensor, ops::Access) { tensor = list_.TensorOf(tensor.symbol); });
  list_.nodes.push_back({std::move(op), layer_});
}

void Rewriter::AddInColumns(ops::AnyOp op, const std::map<int, ColumnShares>& columns) {
  ForEachOperand(op, [&](Tensor& tensor, ops::Access access) {
    const auto own = columns.find(tensor.symbol);
    if (own == columns.end()) return;
    Distribution distribution = {/*rows_split=*/false, own->second};
    access == ops::Access::kWrite ? Write(tensor, std::move(distribution))
                                  : Read(tensor, distribution);
  });
  Add(std::move(op));
}

absl::Status Rewriter::AddUnsplit(ops::AnyOp op) {
  if (NeedsWholeSamples(op))
    return Refuse(absl::StrFormat("the model's op `%s` cannot be split", op.name()));
  AddOnOwnRows(std::move(op));
  return absl::OkStatus();
}

void Rewriter::AddOnOwnRows(ops::AnyOp op) {
  ForEachOperand(op, [&](Tensor& tensor, ops::Access access) {
    const auto value = values_.find(tensor.symbol);
    if (value == values_.end()) return;
    ReadOwnRows(tensor);
    // The other forms would lack what the op adds.
    if (access == ops::Access::kAdd)
      value->second.forms = {{AllColumns(value->second, /*rows_split=*/true), tensor.symbol}};
  });
  Add(std::move(op));
}

Rewriter::Value& Rewriter::ValueOf(const Tensor& tensor) {
  const auto [entry, is_new] = values_.try_emplace(tensor.symbol, Value{list_[tensor]});
  Value& value = entry->second;
  if (is_new) value.forms = {{AllColumns(value, /*rows_split=*/true), tensor.symbol}};
  return value;
}

Distribution Rewriter::AllColumns(const Value& value, bool rows_split) const {
  return {rows_split, ColumnShares(members_, {{0, value.whole.width}})};
}

Symbol Rewriter::SymbolFor(const Value& value, const Distribution& distribution) const {
  Symbol symbol = value.whole;
  symbol.width = CountOf(distribution.columns[member_]);
  if (symbol.whole_width == 0) symbol.whole_width = value.whole.width;
  if (!distribution.rows_split) symbol.rows = all_rows_;
  return symbol;
}

void Rewriter::Read(Tensor& input, const Distribution& wanted) {
  const bool is_term = IsTerm(input);
  Value& value = ValueOf(input);
  const auto found = std::ranges::find(value.forms, wanted, &std::pair<Distribution, int>::first);
  if (found != value.forms.end()) {
    input = list_.TensorOf(found->second);
    return;
  }
  const auto& [written, symbol] = value.forms.front();
  input = list_.Declare(SymbolFor(value, wanted));
  // Terms are summed in the layer that wrote them, so that no more than their sum outlives it.
  list_.nodes.push_back({TransferOp(dimension_, Routes::Between(written, wanted, member_),
                                    list_.TensorOf(symbol), input),
                         is_term ? list_.nodes.back().layer : layer_});
  value.forms.emplace_back(wanted, input.symbol);
}

void Rewriter::ReadAll(Tensor& input) {
  Value& value = ValueOf(input);
  const Distribution all = AllColumns(value, /*rows_split=*/false);
  if (!value.forms.front().first.rows_split) {
    Tensor own = input;
    ReadOwnRows(own);
    value.forms = {{AllColumns(value, /*rows_split=*/true), own.symbol}};
  }
  Read(input, all);
}

void Rewriter::ReadOwnRows(Tensor& input) {
  Read(input, AllColumns(ValueOf(input), /*rows_split=*/true));
}

void Rewriter::Write(Tensor& result, Distribution distribution) {
  Value& value = ValueOf(result);
  list_.symbols[result.symbol] = SymbolFor(value, distribution);
  value.forms = {{std::move(distribution), result.symbol}};
  result = list_.TensorOf(result.symbol);
}

void Rewriter::WriteColumns(Tensor& result, const ColumnShares& columns) {
  Write(result, {/*rows_split=*/false, columns});
}

void Rewriter::WriteTerm(Tensor& result) {
  Write(result, AllColumns(ValueOf(result), /*rows_split=*/false));
}

bool Rewriter::IsTerm(const Tensor& tensor) const {
  const auto value = values_.find(tensor.symbol);
  return value != values_.end() &&
         value->second.forms.front().first == AllColumns(value->second, /*rows_split=*/false);
}

const ColumnShares* Rewriter::ColumnsIn(const Tensor& tensor) const {
  const auto value = values_.find(tensor.symbol);
  if (value == values_.end() || IsTerm(tensor)) return nullptr;
  const Distribution& written = value->second.forms.front().first;
  return written.rows_split ? nullptr : &written.columns;
}

void Rewriter::TakeValues(Tensor& whole, const ColumnShares& values, int64_t width) {
  const Tensor own = list_.Declare({.width = std::max(width, CountOf(values[member_])),
                                    .rows = RowKind::kMicroBatch,
                                    .dtype = DType::kF32});
  Add(TakeRuns{whole, values[member_], own});
  whole = own;
}

void Rewriter::SetSlices(Tensor& matrix, std::vector<Slice> slices, ModelPart& part) {
  Symbol& symbol = list_.symbols[matrix.symbol];
  symbol.height = slices[member_].height;
  symbol.width = slices[member_].width();
  part.splits[symbol.index] = {dimension_, std::move(slices)};
  matrix = list_.TensorOf(matrix.symbol);
}

void Rewriter::SliceRows(Tensor& matrix, const ColumnShares& rows, ModelPart& part,
                         int64_t multiple) {
  std::vector<Slice> slices;
  for (const Ranges& own : rows)
    slices.push_back({own, {{0, matrix.cols}}, matrix.cols, RoundUp(CountOf(own), multiple)});
  SetSlices(matrix, std::move(slices), part);
}

void Rewriter::SliceColumns(Tensor& matrix, const ColumnShares& columns, ModelPart& part) {
  std::vector<Slice> slices;
  for (const Ranges& own : columns)
    slices.push_back({{{0, matrix.rows}}, own, matrix.cols, matrix.rows});
  SetSlices(matrix, std::move(slices), part);
}

absl::Status Rewriter::Refuse(const std::string& reason) const {
  return absl::InvalidArgumentError(
      absl::StrFormat("sharding.%s is %d, but %s; lower it", NameOf(dimension_), members_, reason));
}

}  // namespace octet
