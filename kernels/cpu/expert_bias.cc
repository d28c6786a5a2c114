#include "kernels/ops/expert_bias.h"

#include "kernels/cpu/floats.h"

namespace octet::cpu {
namespace {

void AddExpertBias(const ops::AddExpertBias& op) {
  const Floats out = Floats::Read(op.out);
  const int32_t* starts = op.starts.as<int32_t>();
  const int64_t width = op.out.cols;
#pragma omp parallel for
  for (int64_t expert = 0; expert < op.starts.size() - 1; ++expert) {
    const float* bias = op.bias.as<float>() + expert * width;
    for (int64_t row = starts[expert]; row < starts[expert + 1]; ++row) {
      if (op.sources.as<int32_t>()[row] < 0) break;
      for (int64_t col = 0; col < width; ++col) out.row(row)[col] += bias[col];
    }
  }
  out.Store(op.out);
}

void ExpertBiasGradient(const ops::ExpertBiasGradient& op) {
  const Floats d_out = Floats::Read(op.d_out);
  const int32_t* starts = op.starts.as<int32_t>();
  const int64_t width = op.d_out.cols;
  for (int64_t expert = 0; expert < op.starts.size() - 1; ++expert) {
    StoreColumnSums(d_out.row(starts[expert]), starts[expert + 1] - starts[expert],
                    {op.d_bias.tensor.Values(expert * width, width), op.d_bias.accumulate});
  }
}

const bool kRegistered = Kernels::Register(AddExpertBias, ExpertBiasGradient);

}  // namespace
}  // namespace octet::cpu
