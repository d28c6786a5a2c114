#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "kernels/ops/expert_shape.h"
#include "kernels/ops/op.h"
#include "worker/graph/parallelism.h"
#include "worker/graph/parameter.h"

namespace octet {

// What an activation has a row for.
enum class RowKind : uint8_t {
  kTokens,       // this rank's share of the micro-batch's tokens
  kTensorGroup,  // the shares of its tensor group
  kAllTokens,    // the whole micro-batch
  kExpertGroup,  // the shares of its expert group, which may be of several micro-batches
  kTargets,      // the tensor group's tokens that predict a target
  kLogits,       // a chunk of those
  kRouted,       // a token's copy for each expert that it goes to
  kMicroBatch,   // one row
};

// With padding.
struct RowCounts {
  int64_t tokens = 0;
  int64_t targets = 0;
  int64_t logits = 0;
  int64_t routed = 0;
  Parallelism parallelism;

  int64_t of(RowKind kind) const {
    return std::array<int64_t, 8>{tokens,
                                  tokens * parallelism.tensor,
                                  tokens * parallelism.row_shares(),
                                  tokens * parallelism.expert,
                                  targets,
                                  logits,
                                  routed,
                                  1}[static_cast<size_t>(kind)];
  }
};

// All that is known of a tensor before it has memory. Tensor::symbol is its number.
struct Symbol {
  enum class Kind : uint8_t { kActivation, kBatchInput, kTable, kParameter, kParameterGradient };

  Kind kind = Kind::kActivation;
  // The BatchInput, the place in Graph::tables, or the ParameterId.
  int index = 0;
  // An activation has a height of 1, which stands for its rows.
  int64_t height = 1;
  int64_t width = 0;
  RowKind rows = RowKind::kTokens;
  // None: that of the job's activations.
  std::optional<DType> dtype;
  // Of a parameter, or of an activation from a pipeline stage in which something trains.
  bool trained = false;
  // Of an activation: backward computes it, or forward keeps it for backward.
  bool is_gradient = false;
  bool saved = false;
  // For a Linear's weight, its place among those. FP8 codes have the scale of that number.
  int linear = -1;
  // FP8 codes may be laid out transposed, and may be written in place of another symbol.
  bool transposed = false;
  int stands_for = -1;
  // Backward reads it in place of that symbol, which is its op's input.
  int saved_for = -1;
  // Only a head in FP8 has it. Otherwise its op finds the tensor absent.
  bool of_fp8_head = false;
  // Of an activation whose columns several ranks share. 0: they do not.
  int64_t whole_width = 0;

  bool is_activation() const { return kind == Kind::kActivation; }
  // Of an activation, once formats are chosen.
  int64_t Bytes(const RowCounts& counts) const { return counts.of(rows) * width * SizeOf(*dtype); }
};

enum class Phase : uint8_t { kForward, kRecompute, kBackward };

struct Node {
  ops::AnyOp op;
  // -1 before the first layer, and the number of layers after the last.
  int layer = -1;
  Phase phase = Phase::kForward;
  // The gradients to which no later op adds.
  std::vector<ParameterId> completes;
};

// Ops on symbolic tensors, in the order in which they run.
struct OpList {
  Tensor Declare(const Symbol& symbol);
  Tensor TensorOf(int symbol) const;
  const Symbol& operator[](const Tensor& tensor) const { return symbols[tensor.symbol]; }
  RowCounts CountRows(int64_t tokens, int64_t targets, int64_t logits) const;
  // These two are for each of the rank's own tokens.
  int64_t RowsPerToken(RowKind kind) const;
  int64_t ValuesPerToken(int symbol) const;

  std::vector<Symbol> symbols;
  std::vector<Node> nodes;
  int layers = 0;
  // Of the layers that have experts.
  ops::ExpertShape experts;
  // What the list has been split by.
  Parallelism parallelism;
  // It is the model's last chunk, or all of it.
  bool ends_in_loss = true;
};

// Calls visit(tensor, access) for each of the op's tensors, which it may replace.
template <typename Visit>
void ForEachOperand(ops::AnyOp& op, Visit visit) {
  struct Visitor final : ops::OperandVisitor {
    explicit Visitor(Visit& function) : visit(function) {}
    void OnTensor(Tensor& tensor, ops::Access access) override { visit(tensor, access); }
    Visit& visit;
  } visitor(visit);
  op.Operands(visitor);
}

// Whether the op writes the symbol, or else whether it reads it. An offer to rewrite is neither.
bool Touches(Node& node, int symbol, bool writes);

// Ends the program unless a rule of op lists holds. Only a mistake in a family or an op breaks one.
void Require(bool holds, const Node& node, std::string_view rule);

}  // namespace octet
