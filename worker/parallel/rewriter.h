#pragma once

#include <map>
#include <optional>
#include <string>

#include "worker/graph/collectives.h"
#include "worker/parallel/model_part.h"

namespace octet {

// By member: the columns that it has.
using ColumnShares = std::vector<Ranges>;

// `count` things in runs that differ by no more than `unit`, which divides it. The first are the
// longest.
Ranges EvenRuns(int64_t count, int members, int64_t unit = 1);
// Where each of those things is `width` columns, and the first starts at `first`.
ColumnShares ColumnsOf(const Ranges& runs, int64_t width = 1, int64_t first = 0);
// Each member's columns of all these, side by side.
ColumnShares Joined(std::initializer_list<ColumnShares> parts);

// For a pass to change. Nothing if the op is of another type.
template <typename Op>
std::optional<Op> CopyAs(const ops::AnyOp& op) {
  const Op* found = op.As<Op>();
  return found == nullptr ? std::nullopt : std::optional(*found);
}

// Rebuilds an op list for one member of a group. At first each member has a share of every
// activation's rows. The Rewriter knows where each is from then on, and adds a transfer wherever an
// op needs it elsewhere.
class Rewriter {
 public:
  // Takes the list's ops, for the caller to add again. `all_rows` is the kind of the group's rows.
  Rewriter(OpList& list, Dimension dimension, int members, int member, RowKind all_rows);

  std::vector<Node>& old_nodes() { return old_nodes_; }
  OpList& list() const { return list_; }
  Dimension dimension() const { return dimension_; }
  int members() const { return members_; }
  int member() const { return member_; }

  // That the ops which are added next are in this layer.
  void Enter(int layer) { layer_ = layer; }
  // Adds an op whose activations the functions below have placed.
  void Add(ops::AnyOp op);
  // Adds an op that reads and writes the columns which are given for its activations' symbols.
  void AddInColumns(ops::AnyOp op, const std::map<int, ColumnShares>& columns);
  // Adds an op that runs on this member's share of the rows.
  void AddOnOwnRows(ops::AnyOp op);
  // The same where those shares cut samples apart, so an op that needs whole ones is refused.
  absl::Status AddUnsplit(ops::AnyOp op);

  // Replaces an op's input with all its rows and columns.
  void ReadAll(Tensor& input);
  // Say that an op writes these columns of all rows of its result, or one term of all its values.
  void WriteColumns(Tensor& result, const ColumnShares& columns);
  void WriteTerm(Tensor& result);

  // Null unless the members have columns of their own of this activation.
  const ColumnShares* ColumnsIn(const Tensor& tensor) const;
  bool IsTerm(const Tensor& tensor) const;

  // Replaces an FP32 vector or small matrix with the member's runs of its values, padded with zeros
  // to `width`. The parameter itself stays whole on every member.
  void TakeValues(Tensor& whole, const ColumnShares& values, int64_t width = 0);
  // Leaves each member these rows, or these columns, of a matrix that is a parameter.
  void SliceRows(Tensor& matrix, const ColumnShares& rows, ModelPart& part, int64_t multiple = 1);
  void SliceColumns(Tensor& matrix, const ColumnShares& columns, ModelPart& part);

  // Of what the group is too large for.
  absl::Status Refuse(const std::string& reason) const;

 private:
  // An activation of the old list.
  struct Value {
    Symbol whole;
    // Its distributions so far, each with its symbol. The first is what its op has written.
    std::vector<std::pair<Distribution, int>> forms;
  };

  Value& ValueOf(const Tensor& tensor);
  Distribution AllColumns(const Value& value, bool rows_split) const;
  Symbol SymbolFor(const Value& value, const Distribution& distribution) const;
  void Read(Tensor& input, const Distribution& wanted);
  void ReadOwnRows(Tensor& input);
  void Write(Tensor& result, Distribution distribution);
  void SetSlices(Tensor& matrix, std::vector<Slice> slices, ModelPart& part);

  OpList& list_;
  std::vector<Node> old_nodes_;
  Dimension dimension_;
  int members_;
  int member_;
  RowKind all_rows_;
  int layer_ = -1;
  // By symbol.
  std::map<int, Value> values_;
};

}  // namespace octet
