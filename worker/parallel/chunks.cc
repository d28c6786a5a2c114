#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "absl/strings/str_format.h"
#include "kernels/ops/copy_columns.h"
#include "worker/graph/cost.h"
#include "worker/parallel/passes.h"

namespace octet {
namespace {

// A chunk starts and ends with these. Each pass has an inbox and an outbox of its own. The routers'
// sums go along: forward as far as they have come, and backward complete.
struct StageOps {
  Tensor inbox;
  Tensor outbox;
  Tensor activation;
  ops::RoutingSums sums;

  // Calls copy(a tensor, its place in the box) for each.
  template <typename Copy>
  void ForEachTensor(const Tensor& box, Copy copy) const {
    char* place = box.as<char>();
    for (const Tensor& own : {activation, sums.choices, sums.probabilities}) {
      if (own.size() > 0) copy(own, Tensor{place, own.dtype, own.rows, own.cols});
      place += own.bytes();
    }
  }
};

struct Receive : StageOps {
  static const char* name() { return "receive"; }
  void Operands(ops::OperandVisitor& visitor) {
    visitor.Routing(sums);
    visitor.Read(inbox);
    visitor.Write(activation);
  }
  void Backward(ops::Tape& tape) const;
  void RunOn(Backend& backend) const {
    ForEachTensor(inbox, [&](const Tensor& own, const Tensor& boxed) {
      backend.Run(ops::CopyColumns::All(boxed, own));
    });
  }
};

struct Send : StageOps {
  static const char* name() { return "send"; }
  void Operands(ops::OperandVisitor& visitor) {
    visitor.Routing(sums);
    visitor.Read(activation);
    visitor.Write(outbox);
  }
  void Backward(ops::Tape& tape) const {
    tape.Add(Receive{{inbox, outbox, tape.Fresh(activation)}});
  }
  void RunOn(Backend& backend) const {
    ForEachTensor(outbox, [&](const Tensor& own, const Tensor& boxed) {
      backend.Run(ops::CopyColumns::All(own, boxed));
    });
  }
};

void Receive::Backward(ops::Tape& tape) const {
  tape.Add(Send{{inbox, outbox, tape.GradientOf(activation)}});
}

int LayerOf(const Node& node, const OpList& list) {
  return std::clamp(node.layer, 0, list.layers - 1);
}

// The embedding counts with the first layer, and the head with the last.
std::vector<double> LayerFlops(const OpList& list, int64_t sample_length) {
  std::vector<Work> layers(list.layers);
  for (const Node& node : list.nodes) {
    if (ops::Cost cost; node.op.GetCost(cost)) layers[LayerOf(node, list)].Add(cost, 1);
  }
  std::vector<double> flops;
  flops.reserve(layers.size());
  for (const Work& work : layers)
    flops.push_back(work.Flops({sample_length, sample_length * (sample_length + 1) / 2}));
  return flops;
}

// The first layer of each chunk, and then the number of layers. The sum of the chunks' squares is
// least where they are most even.
std::vector<int> FindCuts(const std::vector<double>& flops, int chunks) {
  const int layers = static_cast<int>(flops.size());
  std::vector<double> before(layers + 1);
  std::partial_sum(flops.begin(), flops.end(), before.begin() + 1);
  // best[n][end]: that sum for n chunks of the first `end` layers, and where the last one starts.
  std::vector best(chunks + 1, std::vector(layers + 1, std::pair(HUGE_VAL, 0)));
  best[0][0].first = 0;
  for (int count = 1; count <= chunks; ++count) {
    for (int end = count; end <= layers; ++end) {
      for (int first = count - 1; first < end; ++first) {
        const double cost = before[end] - before[first];
        best[count][end] =
            std::min(best[count][end], {best[count - 1][first].first + cost * cost, first});
      }
    }
  }
  std::vector<int> cuts(chunks + 1, layers);
  for (int count = chunks; count > 0; --count) cuts[count - 1] = best[count][cuts[count]].second;
  return cuts;
}

// The activations that the chunk reads and does not write.
std::set<int> InputsOf(OpList& chunk) {
  std::set<int> inputs;
  std::set<int> written;
  for (Node& node : chunk.nodes) {
    ForEachOperand(node.op, [&](Tensor& tensor, ops::Access access) {
      if (access == ops::Access::kWrite) written.insert(tensor.symbol);
      if (chunk[tensor].is_activation() && !written.contains(tensor.symbol))
        inputs.insert(tensor.symbol);
    });
  }
  return inputs;
}

StageOps OpsFor(int activation, OpList& chunk) {
  const auto input = [&](BatchInput box) {
    return chunk.Declare(
        {.kind = Symbol::Kind::kBatchInput, .index = static_cast<int>(box), .width = 1});
  };
  return {input(BatchInput::kInbox), input(BatchInput::kOutbox), chunk.TensorOf(activation)};
}

void NoteParameters(int index, ModelPart& part) {
  OpList& chunk = part.chunks[index];
  const int stage = index % chunk.parallelism.pipeline;
  for (Node& node : chunk.nodes) {
    ForEachOperand(node.op, [&](Tensor& tensor, ops::Access) {
      const Symbol& symbol = chunk[tensor];
      if (symbol.kind != Symbol::Kind::kParameter) return;
      std::vector<int>& stages = part.stages[symbol.index];
      if (std::ranges::count(stages, stage) == 0) stages.push_back(stage);
      if (symbol.trained) part.first_trained_chunk = std::min(part.first_trained_chunk, index);
    });
  }
}

}  // namespace

absl::Status CutIntoChunks(const OpList& whole, int sample_length, OpList list, ModelPart& part) {
  const auto [stages, each] = std::pair(list.parallelism.pipeline, list.parallelism.chunks);
  const int count = stages * each;
  if (count > list.layers) {
    return absl::InvalidArgumentError(
        absl::StrFormat("sharding.pipeline is %d%s, but the model has only %d layer%s; lower it",
                        stages, each > 1 ? absl::StrFormat(" with pipeline_chunks %d", each) : "",
                        list.layers, list.layers == 1 ? "" : "s"));
  }
  const std::vector<int> cuts = FindCuts(LayerFlops(whole, sample_length), count);
  std::vector<Node> nodes = std::exchange(list.nodes, {});
  part.chunks.assign(count, list);
  for (Node& node : nodes) {
    const auto next = std::ranges::upper_bound(cuts, LayerOf(node, list));
    part.chunks[next - cuts.begin() - 1].nodes.push_back(std::move(node));
  }
  part.first_trained_chunk = count;
  for (int index = 0; index < count; ++index) NoteParameters(index, part);

  for (int index = 1; index < count; ++index) {
    OpList& before = part.chunks[index - 1];
    OpList& chunk = part.chunks[index];
    const std::set<int> inputs = InputsOf(chunk);
    if (inputs.size() != 1) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "sharding.pipeline is %d, but layer %d reads more than the last layer's result; set it "
          "to 1",
          stages, cuts[index]));
    }
    const int activation = *inputs.begin();
    before.ends_in_loss = false;
    // Each stands for the layers on the other side.
    before.nodes.push_back({Send{OpsFor(activation, before)}, cuts[index]});
    chunk.symbols[activation].trained = index > part.first_trained_chunk;
    chunk.nodes.insert(chunk.nodes.begin(), {Receive{OpsFor(activation, chunk)}, cuts[index] - 1});
    part.boundary_width = std::max(part.boundary_width, chunk.symbols[activation].width);
  }
  return absl::OkStatus();
}

}  // namespace octet
