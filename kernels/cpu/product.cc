#include <cblas.h>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/ops.h"

namespace octet::cpu {

void Product(const ProductArgs& args) {
  const auto inverse = [](const Factor& factor) {
    return factor.scale == nullptr ? 1.0F : factor.scale->inverse;
  };
  const Floats left = Floats::Read(args.left.matrix);
  const Floats right = Floats::Read(args.right.matrix);
  const Floats out = Floats::Blank(args.out);
  if (args.addend && args.addend.data != out.data()) {
    Decode(args.addend.dtype, args.addend.data, args.addend.size(), out.data());
  }
  cblas_sgemm(CblasRowMajor, args.left.transposed ? CblasTrans : CblasNoTrans,
              args.right.transposed ? CblasNoTrans : CblasTrans, args.out.rows, args.out.cols,
              args.left.depth(), inverse(args.left) * inverse(args.right), left.data(),
              args.left.matrix.cols, right.data(), args.right.matrix.cols, args.addend ? 1 : 0,
              out.data(), args.out.cols);
  out.Store(args.out);
}

}  // namespace octet::cpu
