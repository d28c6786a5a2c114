#include <vector>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/hopper/gemms.h"
#include "kernels/ops/fill.h"

namespace octet::cuda {
namespace {

void GroupedGemm(const Launch& launch, const ops::GroupedGemm& op) {
  if (hopper::TryRun(launch, op)) return;
  // cuBLASLt takes one expert at a time, and the host must wait to learn their bounds.
  std::vector<int32_t> starts(op.starts.size());
  cudaMemcpyAsync(starts.data(), op.starts.data, op.starts.bytes(), cudaMemcpyDeviceToHost,
                  launch.stream);
  if (cudaStreamSynchronize(launch.stream) != cudaSuccess) return;
  if (!op.all.addend) Kernels::Run(launch, OpCall::Of(ops::Zero{op.all.out}));
  for (const ops::Gemm& gemm : ops::GemmsOfExperts(op.all, starts)) launch.gemms->Run(gemm);
}

const bool kRegistered = Kernels::Register(GroupedGemm);

}  // namespace
}  // namespace octet::cuda
