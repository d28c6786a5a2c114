#include "kernels/ops/glu_linear.h"

#include "kernels/cpu/kernel.h"

namespace octet::cpu {
namespace {

template <typename Op>
void RunBoth(const Op& op) {
  Run(op.gemm);
  Run(op.glu);
}

const bool kRegistered =
    Kernels::Register(RunBoth<ops::GemmThenGlu>, RunBoth<ops::GemmThenGluBackward>);

}  // namespace
}  // namespace octet::cpu
