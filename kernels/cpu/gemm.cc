#include "kernels/ops/gemm.h"

#include <cblas.h>
#include <omp.h>

#include <algorithm>

#include "kernels/cpu/floats.h"

namespace octet::cpu {
namespace {

void Gemm(const ops::Gemm& args) {
  const auto inverse = [](const ops::Factor& factor) {
    return factor.scale == nullptr ? 1.0F : factor.scale->inverse;
  };
  const Floats left = Floats::Read(args.left.matrix);
  const Floats right = Floats::Read(args.right.matrix);
  const bool is_whole = args.width() == args.out.cols;
  const Floats out = is_whole ? Floats::Blank(args.out) : Floats::Read(args.out);
  if (args.addend && args.addend.data != out.data()) {
    const DType dtype = args.addend.dtype;
    for (int64_t row = 0; row < args.out.rows; ++row) {
      const int64_t first = row * args.out.cols + args.columns.first;
      Decode(dtype, args.addend.Values(first, 0).data, args.width(), out.data() + first);
    }
  }
  // Where a factor's part for this row or column of the result starts.
  const auto start = [](const ops::Factor& factor, const Floats& values, int64_t index) {
    return factor.columns.first + (factor.transposed ? values.data() + index : values.row(index));
  };
  // Each thread takes a band of the longer side. OpenBLAS's own threads spin on one another, which
  // slows them tenfold as soon as another process wants a core.
  const bool by_rows = args.out.rows >= args.width();
  const int64_t side = std::max(args.out.rows, args.width());
  const int64_t band = RoundUp(DivideUp(side, omp_get_max_threads()), 16);
#pragma omp parallel for
  for (int64_t first = 0; first < side; first += band) {
    const int64_t count = std::min(band, side - first);
    const int64_t row = by_rows ? first : 0;
    const int64_t col = by_rows ? 0 : first;
    cblas_sgemm(CblasRowMajor, args.left.transposed ? CblasTrans : CblasNoTrans,
                args.right.transposed ? CblasNoTrans : CblasTrans, by_rows ? count : args.out.rows,
                by_rows ? args.width() : count, args.left.depth(),
                args.alpha * inverse(args.left) * inverse(args.right), start(args.left, left, row),
                args.left.matrix.cols, start(args.right, right, col), args.right.matrix.cols,
                args.addend ? 1 : 0, out.row(row) + args.columns.first + col, args.out.cols);
  }
  const Tensor sums = {out.data(), DType::kF32, args.out.rows, args.out.cols};
  for (const ops::Gemm& gemm : ops::GemmsThatAdd(args.low_rank, sums)) Run(gemm);
  out.Store(args.out);
}

const bool kRegistered = Kernels::Register(Gemm);

}  // namespace
}  // namespace octet::cpu
