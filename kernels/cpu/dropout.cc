#include "kernels/ops/dropout.h"

#include "kernels/cpu/floats.h"

namespace octet::cpu {
namespace {

void Forward(const ops::Dropout& op) {
  const Floats x = Floats::Read(op.x);
  const Floats addend = op.addend ? Floats::Read(op.addend) : Floats();
  const Floats out = Floats::Blank(op.out);
#pragma omp parallel for
  for (int64_t row = 0; row < op.out.rows; ++row) {
    const ops::DropoutMask::Row mask = op.mask.RowAt(row);
    const bool has_bias = op.input_bias && row < op.tokens;
    for (int64_t col = 0; col < op.out.cols; ++col) {
      const float biased = x.row(row)[col] + (has_bias ? op.input_bias.as<float>()[col] : 0);
      out.row(row)[col] = biased * mask.FactorAt(col) + (op.addend ? addend.row(row)[col] : 0);
    }
  }
  out.Store(op.out);
}

void Backward(const ops::DropoutBackward& op) {
  const Floats d_out = Floats::Read(op.d_out);
  const Floats d_x = Floats::Blank(op.d_x);
#pragma omp parallel for
  for (int64_t row = 0; row < op.d_out.rows; ++row) {
    const ops::DropoutMask::Row mask = op.mask.RowAt(row);
    for (int64_t col = 0; col < op.d_out.cols; ++col)
      d_x.row(row)[col] = d_out.row(row)[col] * mask.FactorAt(col);
  }
  StoreColumnSums(d_x.data(), op.d_out.rows, op.d_bias);
  d_x.Store(op.d_x);
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace
}  // namespace octet::cpu
