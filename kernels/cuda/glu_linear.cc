#include "kernels/cuda/hopper/gemms.h"

namespace octet::cuda {
namespace {

template <typename Op>
void Run(const Launch& launch, const Op& op) {
  if (hopper::TryRun(launch, op)) return;
  Kernels::Run(launch, OpCall::Of(op.gemm));
  Kernels::Run(launch, OpCall::Of(op.glu));
}

const bool kRegistered = Kernels::Register(Run<ops::GemmThenGlu>, Run<ops::GemmThenGluBackward>);

}  // namespace
}  // namespace octet::cuda
