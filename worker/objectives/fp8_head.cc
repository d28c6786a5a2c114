#include "worker/objectives/fp8_head.h"

#include "kernels/ops/cast.h"

namespace octet {

Fp8Head::Fp8Head(Graph& graph, const Tensor& weight) {
  const auto declare = [&](int64_t width, RowKind rows, std::optional<DType> dtype) {
    return graph.forward.Declare(
        {.width = width, .rows = rows, .dtype = dtype, .is_gradient = !dtype, .of_fp8_head = true});
  };
  const auto codes = [&](int64_t width, RowKind rows, std::optional<DType> dtype) {
    return Codes{declare(width, rows, dtype), declare(width, rows, dtype)};
  };
  scales_ = declare(kRoles * sizeof(Fp8Scale) / sizeof(float), RowKind::kMicroBatch, DType::kF32);
  codes_ = {codes(weight.size(), RowKind::kMicroBatch, DType::kE4M3),
            codes(weight.cols, RowKind::kLogits, DType::kE4M3),
            codes(weight.rows, RowKind::kLogits, std::nullopt)};
  codes_[kGradient].has_values = false;
}

void Fp8Head::Resize(const Tensor& weight, OpList& list) const {
  for (const auto& [role, width] : {std::pair(kWeight, weight.size()), {kGradient, weight.rows}}) {
    for (const Tensor& layout : {codes_[role].values, codes_[role].transposed})
      list.symbols[layout.symbol].width = width;
  }
}

void Fp8Head::AddBackward(bool for_input, bool for_weight) {
  codes_[kWeight].has_transposed = for_input;
  codes_[kInput].has_transposed = codes_[kGradient].has_transposed = for_weight;
  codes_[kGradient].has_values = for_input || for_weight;
}

void Fp8Head::Operands(ops::OperandVisitor& visitor) {
  visitor.Write(scales_);
  for (Codes& codes : codes_) {
    if (codes.has_values) visitor.Write(codes.values);
    if (codes.has_transposed) visitor.Write(codes.transposed);
  }
}

Operand Fp8Head::OperandFor(Role role, const Tensor& like) const {
  const Codes& codes = codes_[role];
  if (!codes.has_values) return {};
  return {codes.values.Shaped(like.rows, like.cols),
          codes.has_transposed ? codes.transposed.Shaped(like.cols, like.rows) : Tensor{},
          scales_.as<Fp8Scale>() + role, role == kGradient ? 0 : LargestFp8(DType::kE4M3)};
}

Operand Fp8Head::Start(Backend& backend, const Tensor& weight, float gradient_bound) const {
  std::array<Fp8Scale, kRoles> scales;
  scales[kGradient].Fit(gradient_bound, LargestFp8(codes_[kGradient].values.dtype));
  backend.Upload(scales.data(), sizeof(scales), scales_.data);
  const Operand codes = OperandFor(kWeight, weight);
  backend.Run(ops::Cast{weight, codes});
  return codes;
}

Operand Fp8Head::CastInput(Backend& backend, const Tensor& x) const {
  const Operand codes = OperandFor(kInput, x);
  backend.Run(ops::Cast{x, codes});
  return codes;
}

Operand Fp8Head::Gradient(const Tensor& logits) const { return OperandFor(kGradient, logits); }

}  // namespace octet
