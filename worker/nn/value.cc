#include "worker/nn/value.h"

#include "kernels/ops/concat.h"
#include "kernels/ops/dropout.h"
#include "kernels/ops/elementwise.h"

namespace octet::nn {

Value Value::New(int64_t new_width, std::optional<DType> dtype) const {
  return {graph, graph->NewActivation(new_width, graph->forward[tensor].rows, dtype)};
}

Value operator+(const Value& left, const Value& right) {
  const Value sum = left.New(left.width());
  sum.graph->Add(ops::Add{left.tensor, right.tensor, sum.tensor});
  Require(left.width() == right.width(), sum.graph->forward.nodes.back(),
          "both terms must be equally wide");
  return sum;
}

Value operator*(const Value& x, float factor) {
  const Value scaled = x.New(x.width());
  x.graph->Add(ops::Scale{x.tensor, factor, scaled.tensor});
  return scaled;
}

Value Dropout(const Value& x, float probability, int64_t place) {
  if (probability == 0) return x;
  Graph& graph = *x.graph;
  graph.batch.dropout = true;
  const Value out = x.New(x.width());
  graph.Add(
      ops::Dropout{{graph.Input(BatchInput::kNoise), probability, static_cast<uint64_t>(place)},
                   x.tensor,
                   out.tensor});
  return out;
}

Value Concat(const std::vector<Value>& parts) {
  ops::Concat op;
  int64_t width = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    op.parts.at(i) = parts[i].tensor;
    width += parts[i].width();
  }
  const Value joint = parts.front().New(width);
  op.joint = joint.tensor;
  joint.graph->Add(op);
  return joint;
}

std::vector<Value> Split(const Value& joint, const std::vector<int64_t>& widths) {
  ops::Split op = {joint.tensor};
  std::vector<Value> parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    parts.push_back(joint.New(widths[i]));
    op.parts.at(i) = parts.back().tensor;
  }
  joint.graph->Add(op);
  return parts;
}

Value Layers(int count, Value x, const std::function<Value(int index, const Value& x)>& layer) {
  Graph& graph = *x.graph;
  graph.forward.layers = count;
  for (graph.layer = 0; graph.layer < count; ++graph.layer) x = layer(graph.layer, x);
  return x;
}

}  // namespace octet::nn
