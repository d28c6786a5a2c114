#include "kernels/ops/copy_columns.h"

#include <cstring>
#include <vector>

#include "kernels/cpu/floats.h"

namespace octet::cpu {
namespace {

void CopyColumns(const ops::CopyColumns& op) {
  const Tensor& out = op.out.tensor;
  const auto source = [&](int64_t row) {
    return op.source.Values(row * op.source.cols + op.from, op.count);
  };
  std::vector<float> sum(op.count);
  for (int64_t row = 0; row < out.rows; ++row) {
    const Tensor target = out.Values(row * out.cols + op.to, op.count);
    if (!op.sums()) {
      std::memcpy(target.data, source(row).data, target.bytes());
      continue;
    }
    std::ranges::fill(sum, 0.0F);
    if (op.out.accumulate) Decode(out.dtype, target.data, op.count, sum.data());
    for (int64_t index = 0; index < op.terms(); ++index) {
      const Floats term = Floats::Read(source(index * out.rows + row));
      for (int64_t col = 0; col < op.count; ++col) sum[col] += term.data()[col];
    }
    Encode(sum.data(), op.count, out.dtype, target.data);
  }
}

const bool kRegistered = Kernels::Register(CopyColumns);

}  // namespace
}  // namespace octet::cpu
