#include "worker/graph/program.h"

#include <algorithm>
#include <set>

#include "worker/graph/passes.h"

namespace octet {
namespace {

using ops::Access;

std::vector<Lifetime> LifetimesIn(OpList& list) {
  std::vector<Lifetime> lifetimes;
  std::vector<int> places(list.symbols.size(), -1);
  for (int place = 0; place < std::ssize(list.nodes); ++place) {
    Node& node = list.nodes[place];
    ForEachOperand(node.op, [&](Tensor& tensor, Access access) {
      if (!list[tensor].is_activation()) return;
      if (places[tensor.symbol] < 0) {
        Require(access == Access::kWrite || access == Access::kRewrite, node,
                "an activation must be written before it is read");
        places[tensor.symbol] = static_cast<int>(lifetimes.size());
        lifetimes.push_back({tensor.symbol, place, place, node.layer, list.layers});
      }
      Lifetime& lifetime = lifetimes[places[tensor.symbol]];
      lifetime.last = place;
      lifetime.highest_layer = std::max(lifetime.highest_layer, node.layer);
      if (node.phase != Phase::kForward) lifetime.lowest_backward_layer = node.layer;
    });
  }
  return lifetimes;
}

// A gathered weight, and the buffer for a gradient that is to be reduced, serve one op.
void OrderWeightsAndGradients(Program& program) {
  OpList& list = program.list;
  std::set<ParameterId> completed;
  for (size_t place = list.nodes.size(); place-- > 0;) {
    Node& node = list.nodes[place];
    int weights = 0;
    ForEachOperand(node.op, [&](Tensor& tensor, Access) {
      const Symbol& symbol = list[tensor];
      const bool is_gradient = symbol.kind == Symbol::Kind::kParameterGradient;
      if (!is_gradient && symbol.kind != Symbol::Kind::kParameter) return;
      const bool completes = is_gradient && completed.insert(symbol.index).second;
      if (completes) node.completes.push_back(symbol.index);
      if (symbol.linear < 0) return;
      Require(++weights == 1, node, "an op may use only one Linear's weight or gradient");
      Require(!is_gradient || completes, node, "only one op may write a Linear's gradient");
      (is_gradient ? program.gradient_order : program.weight_order).push_back(symbol.index);
      program.forward_weights += node.phase == Phase::kForward ? 1 : 0;
    });
  }
  std::ranges::reverse(program.weight_order);
  std::ranges::reverse(program.gradient_order);
}

Program Finish(OpList list) {
  Program program = {std::move(list)};
  program.forward_ops =
      static_cast<int>(std::ranges::count(program.list.nodes, Phase::kForward, &Node::phase));
  program.lifetimes = LifetimesIn(program.list);
  OrderWeightsAndGradients(program);
  program.cost = CostOf(program.list);
  return program;
}

}  // namespace

Program CompileTraining(OpList list, const Precision& precision, const MemoryPolicy& policy) {
  Fuse(list);
  AddBackward(list);
  FuseAdapters(list);
  ChooseFormats(precision, list);
  if (precision.recipe.glu_inputs) RoundGluInputs(list);
  PlanRecompute(policy, list);
  FuseGlus(list);
  PlanTransfers(list);
  return Finish(std::move(list));
}

Program CompileEvaluation(OpList list, const Precision& precision) {
  Fuse(list);
  FuseAdapters(list);
  ChooseFormats(precision, list);
  FuseGlus(list);
  PlanTransfers(list);
  return Finish(std::move(list));
}

}  // namespace octet
