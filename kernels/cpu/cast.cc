#include "kernels/ops/cast.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/floats.h"

namespace octet::cpu {
namespace {

void Cast(const ops::Cast& op) {
  Operand out = op.out;
  if (op.is_measured)
    out.scale->Fit(std::exchange(out.scale->measured, 0), std::exchange(out.fit_to, 0));
  StoreOperand(Floats::Read(op.source).data(), out);
}

void Transpose(const ops::TransposeFp8& op) {
  constexpr int64_t kBand = 32;
  const auto& [source, out] = op;
  for (int64_t band = 0; band < source.rows; band += kBand) {
    for (int64_t col = 0; col < source.cols; ++col) {
      for (int64_t row = band; row < std::min(band + kBand, source.rows); ++row) {
        out.as<uint8_t>()[col * source.rows + row] = source.as<uint8_t>()[row * source.cols + col];
      }
    }
  }
}

const bool kRegistered = Kernels::Register(Cast, Transpose);

}  // namespace
}  // namespace octet::cpu
