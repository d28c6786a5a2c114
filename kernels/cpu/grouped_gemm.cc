#include "kernels/ops/grouped_gemm.h"

#include "kernels/cpu/floats.h"
#include "kernels/ops/fill.h"

namespace octet::cpu {
namespace {

// The factor over values that are decoded already, so that each expert's GEMM need not do so.
ops::Factor Over(ops::Factor factor, const Floats& values) {
  factor.matrix = {values.data(), DType::kF32, factor.matrix.rows, factor.matrix.cols};
  return factor;
}

void GroupedGemm(const ops::GroupedGemm& op) {
  const Floats left = Floats::Read(op.all.left.matrix);
  const Floats right = Floats::Read(op.all.right.matrix);
  ops::Gemm all = op.all;
  all.left = Over(all.left, left);
  all.right = Over(all.right, right);
  if (!all.addend) Run(ops::Zero{all.out});
  const std::span starts(op.starts.as<int32_t>(), op.starts.size());
  for (const ops::Gemm& gemm : ops::GemmsOfExperts(all, starts)) Run(gemm);
}

const bool kRegistered = Kernels::Register(GroupedGemm);

}  // namespace
}  // namespace octet::cpu
