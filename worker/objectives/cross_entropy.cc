#include "worker/objectives/cross_entropy.h"

#include <algorithm>

#include "kernels/ops/cast.h"
#include "kernels/ops/cross_entropy.h"
#include "kernels/ops/elementwise.h"
#include "kernels/ops/linear.h"
#include "kernels/ops/sliced_cross_entropy.h"
#include "kernels/ops/sum.h"
#include "kernels/ops/top_choice.h"
#include "worker/graph/mesh_links.h"
#include "worker/objectives/fp8_head.h"

namespace octet {
namespace {

// The head and the loss. Logits exist for one chunk of rows at a time, so each chunk's gradients
// follow its loss at once: backward is this op again, with the gradients present.
struct LinearCrossEntropy {
  Tensor hidden;
  Tensor weight;
  // May be absent.
  Tensor bias;
  int64_t vocab_size = 0;
  Tensor labels;
  // Without rows, each target has the weight 1.
  Tensor target_weights;
  Tensor logits;
  Tensor losses;
  Tensor hits;
  Fp8Head fp8;
  ops::LossSink loss;
  Tensor d_hidden;
  GradientSink d_weight;
  GradientSink d_bias;
  bool adds_to_loss = true;
  // With a slice of the vocabulary: where it starts, and room for the summaries of all slices.
  int64_t first_token = 0;
  Tensor summaries;
  MeshLinks* links = nullptr;

  static const char* name() { return "head and loss"; }
  void Operands(ops::OperandVisitor& visitor) {
    visitor.Loss(loss);
    visitor.Links(links);
    visitor.Read(hidden, weight, bias, labels, target_weights);
    visitor.Write(logits, losses, hits, summaries, d_hidden, d_weight, d_bias);
    fp8.Operands(visitor);
  }
  void Limit(OpLimits& limits) const { limits.AllowBias(d_bias.tensor.cols); }
  ops::Cost cost() const {
    const int gemms = 1 + (d_hidden ? 1 : 0) + (d_weight.tensor ? 1 : 0);
    return {.gemm_flops = 2.0 * gemms * vocab_size * hidden.cols,
            .fp8 = static_cast<bool>(fp8),
            .gemm_width = hidden.cols,
            .bytes = 4.0 * vocab_size};
  }
  void Backward(ops::Tape& tape) const {
    LinearCrossEntropy both = *this;
    both.hits = {};
    if (tape.Needs(hidden)) both.d_hidden = tape.Fresh(hidden);
    both.d_weight = tape.Sink(weight);
    both.d_bias = tape.Sink(bias);
    both.fp8.AddBackward(static_cast<bool>(both.d_hidden), static_cast<bool>(both.d_weight.tensor));
    tape.Add(both);
  }

  void RunOn(Backend& backend) const {
    const int64_t rows = hidden.rows;
    const int64_t even_share = DivideUp(rows, DivideUp(rows, logits.rows));
    const int64_t most =
        std::min(logits.rows, RoundUp(even_share, backend.device().row_multiple()));
    const Operand factor =
        fp8 ? fp8.Start(backend, weight, loss.scale * loss.largest_weight) : Operand{weight};
    for (int64_t first = 0; first < rows; first += most)
      RunChunk(backend, factor, first, std::min(most, rows - first));
    if (adds_to_loss) backend.Run(ops::AddSum{{losses}, ops::Summand::kValues, loss.sum});
  }

  // `factor` is the weight as its GEMMs read it.
  void RunChunk(Backend& backend, const Operand& factor, int64_t first, int64_t count) const {
    const auto own = [&](const Tensor& tensor) { return tensor.Rows(first, count); };
    const auto adding = [&](const GradientSink& sink) {
      return GradientSink{sink.tensor, sink.accumulate || first > 0};
    };
    const Tensor chunk = logits.FirstRows(count);
    const Operand x = fp8 ? fp8.CastInput(backend, own(hidden)) : Operand{own(hidden)};
    backend.Run(ops::Linear{x, factor, chunk});
    if (bias) backend.Run(ops::AddBias{bias, chunk, count});

    ops::CrossEntropy entropy = {chunk,
                                 vocab_size,
                                 own(labels),
                                 own(losses),
                                 d_hidden || d_weight.tensor || d_bias.tensor,
                                 loss.scale,
                                 target_weights.rows > 0 ? own(target_weights) : Tensor()};
    const Operand codes = fp8 ? fp8.Gradient(chunk) : Operand{};
    // The bias's gradient reads 16 bits, and a slice's kernel writes those. The codes then take a
    // pass of their own.
    if (!d_bias.tensor && !summaries) entropy.codes = codes;
    if (summaries) {
      RunSliced(backend, entropy, hits ? own(hits) : Tensor());
    } else {
      if (hits) backend.Run(ops::IsTopChoice{chunk, vocab_size, own(labels), own(hits)});
      backend.Run(entropy);
    }
    if (d_bias.tensor) backend.Run(ops::BiasGradient{chunk, adding(d_bias)});
    if (codes && !entropy.codes) backend.Run(ops::Cast{chunk, codes});
    const Operand d_logits = codes ? codes : Operand{chunk};
    if (d_weight.tensor) backend.Run(ops::LinearWeightGradient{d_logits, x, adding(d_weight)});
    if (d_hidden) backend.Run(ops::LinearInputGradient{d_logits, factor, {own(d_hidden)}});
  }

  void RunSliced(Backend& backend, const ops::CrossEntropy& entropy, const Tensor& own_hits) const {
    constexpr Dimension kGroup = Dimension::kTensor;
    const int64_t rows = entropy.logits.rows;
    const Tensor all = summaries.Shaped(links->size(kGroup) * rows, ops::LogitSummary::kFloats);
    const Tensor own = all.Rows(links->index(kGroup) * rows, rows);
    backend.Run(ops::SummariseLogits{entropy.logits, first_token, vocab_size, entropy.labels, own});
    links->AllGather(kGroup, own, all);
    backend.Run(ops::SlicedCrossEntropy{entropy, first_token, all, own_hits});
  }
};

}  // namespace

void AddCrossEntropyLoss(const nn::Logits& logits) {
  const auto& [hidden, weight, vocab_size, bias] = logits;
  Graph& graph = *hidden.graph;
  graph.Add(LinearCrossEntropy{
      hidden.tensor, weight, bias, vocab_size, graph.Input(BatchInput::kLabels),
      graph.Input(BatchInput::kTargetWeights), graph.NewActivation(weight.rows, RowKind::kLogits),
      hidden.New(1, DType::kF32).tensor, hidden.New(1, DType::kF32).tensor,
      Fp8Head(graph, weight)});
  Require(graph.forward[hidden.tensor].rows == RowKind::kTargets, graph.forward.nodes.back(),
          "the head's input must have passed nn::TargetRows");
}

void SliceVocabulary(Node& loss, const Range& tokens, OpList& list) {
  LinearCrossEntropy head = *loss.op.As<LinearCrossEntropy>();
  head.first_token = tokens.first;
  head.vocab_size = tokens.count;
  list.symbols[head.logits.symbol].width = head.weight.rows;
  head.fp8.Resize(head.weight, list);
  head.summaries = list.Declare({.width = list.parallelism.tensor * ops::LogitSummary::kFloats,
                                 .rows = RowKind::kLogits,
                                 .dtype = DType::kF32});
  loss.op = head;
}

HeadResults HeadResultsOf(const Node& loss) {
  const auto& head = *loss.op.As<LinearCrossEntropy>();
  return {head.logits, head.vocab_size, head.losses, head.hits};
}

ops::AnyOp WithoutGradients(const Node& loss) {
  LinearCrossEntropy head = *loss.op.As<LinearCrossEntropy>();
  head.d_hidden = {};
  head.d_weight = {};
  head.d_bias = {};
  head.fp8.AddBackward(/*for_input=*/false, /*for_weight=*/false);
  head.adds_to_loss = false;
  return head;
}

}  // namespace octet
