#include "kernels/ops/thin_gemms.h"

#include "kernels/cpu/kernel.h"

namespace octet::cpu {
namespace {

void ThinGemms(const ops::ThinGemms& op) {
  for (const ops::Gemm& gemm : op.AsGemms()) Run(gemm);
}

const bool kRegistered = Kernels::Register(ThinGemms);

}  // namespace
}  // namespace octet::cpu
