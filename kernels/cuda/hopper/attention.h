#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/ops/attention.h"

namespace octet::cuda::hopper {

struct AttentionBackward {
  const ops::AttentionBackward& op;
  // If not 0, all samples have this length, and `log_sum_exp` goes by sample, then head, then row.
  int full_length = 0;
  void* workspace = nullptr;
  int64_t workspace_bytes = 0;
};

// Takes causal attention in BF16 with heads of 64 or 128. Its sums have no fixed order. As the
// GEMMs, it returns false and does nothing otherwise.
bool TryRun(const Launch& launch, const AttentionBackward& args);

}  // namespace octet::cuda::hopper
