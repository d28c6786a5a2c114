#include <cstring>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/ops.h"

namespace octet::cpu {

void GatherRows(const Tensor& source, const Tensor& indices, const Tensor& out) {
  for (int64_t row = 0; row < out.rows; ++row) {
    const int32_t index = indices.as<int32_t>()[row];
    const Tensor target = out.Rows(row, 1);
    if (index < 0) {
      std::memset(target.data, 0, target.bytes());
    } else {
      std::memcpy(target.data, source.Rows(index, 1).data, target.bytes());
    }
  }
}

void EmbeddingBackward(const EmbeddingBackwardArgs& args) {
  const Floats gradient = Floats::Read(args.gradient);
  const int32_t* starts = args.group_starts.as<int32_t>();
  const int32_t* rows = args.grouped_rows.as<int32_t>();
#pragma omp parallel for
  for (int64_t group = 0; group < args.group_starts.size() - 1; ++group) {
    const Tensor target = args.table.Rows(args.tokens.as<int32_t>()[rows[starts[group]]], 1);
    const Floats sum = Floats::Read(target);
    for (int32_t member = starts[group]; member < starts[group + 1]; ++member) {
      const float* row = gradient.row(rows[member]);
      for (int64_t col = 0; col < target.cols; ++col) sum.data()[col] += row[col];
    }
    sum.Store(target);
  }
}

}  // namespace octet::cpu
