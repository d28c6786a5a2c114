#pragma once

#include <array>

#include "kernels/ops/op.h"
#include "worker/graph/graph.h"

namespace octet {

// The FP8 forms of the head's three operands, which are absent unless the head runs in FP8. The
// weight and the input are measured at each cast, and the gradient of the logits has a known bound.
// So their scales have no history, and last only as long as the op.
class Fp8Head {
 public:
  Fp8Head() = default;
  Fp8Head(Graph& graph, const Tensor& weight);

  // For a weight with another number of rows.
  void Resize(const Tensor& weight, OpList& list) const;
  // Adds the layouts that backward reads.
  void AddBackward(bool for_input, bool for_weight);
  void Operands(ops::OperandVisitor& visitor);
  explicit operator bool() const { return static_cast<bool>(scales_); }

  // Comes first. No logit's gradient is larger than `gradient_bound`.
  Operand Start(Backend& backend, const Tensor& weight, float gradient_bound) const;
  // These two are for a chunk of the rows.
  Operand CastInput(Backend& backend, const Tensor& x) const;
  Operand Gradient(const Tensor& logits) const;

 private:
  enum Role : uint8_t { kWeight, kInput, kGradient, kRoles };

  struct Codes {
    Tensor values;
    Tensor transposed;
    bool has_values = true;
    bool has_transposed = false;
  };

  Operand OperandFor(Role role, const Tensor& like) const;

  Tensor scales_;
  std::array<Codes, kRoles> codes_;
};

}  // namespace octet
