#include "kernels/ops/causal_conv.h"

#include <vector>

#include "kernels/cpu/floats.h"
#include "kernels/ops/activation.h"

namespace octet::cpu {
namespace {

// One column's window on a token: the rows from `first` to `last`, and the tap that `first` meets.
struct Window {
  float Sum(const Floats& x, const Tensor& filters) const {
    float sum = 0;
    for (int64_t row = first; row <= last; ++row)
      sum += filters.as<float>()[Tap(row)] * x.row(row)[col];
    return sum;
  }
  int64_t Tap(int64_t row) const { return first_tap + row - first; }

  int64_t col, first, last, first_tap;
};

// A thread has whole runs of columns, so it alone adds to their gradients.
template <typename Op, typename Visit>
void ForEachWindow(const Op& op, Visit visit) {
  constexpr int64_t kRun = 16;
  const ops::Packing& packing = op.packing;
  const Tensor filters = op.filters.Shaped(op.x.cols, op.filters.size() / op.x.cols);
  const int32_t* starts = packing.host_starts;
#pragma omp parallel for
  for (int64_t begin = 0; begin < filters.rows; begin += kRun) {
    for (int sample = 0; sample < packing.samples; ++sample) {
      for (int64_t row = starts[sample]; row < starts[sample + 1]; ++row) {
        const int64_t taps = std::min(filters.cols, row + 1 - starts[sample]);
        for (int64_t col = begin; col < std::min(begin + kRun, filters.rows); ++col)
          visit(Window{col, row + 1 - taps, row, (col + 1) * filters.cols - taps});
      }
    }
  }
}

void Forward(const ops::CausalConv& op) {
  const Floats x = Floats::Read(op.x);
  const Floats out = Floats::Zeros(op.out);
  ForEachWindow(op, [&](const Window& window) {
    out.row(window.last)[window.col] = ops::Silu(window.Sum(x, op.filters));
  });
  out.Store(op.out);
}

void Backward(const ops::CausalConvBackward& op) {
  const Floats x = Floats::Read(op.x);
  const Floats d_out = Floats::Read(op.d_out);
  const Floats d_x = Floats::Zeros(op.d_x);
  std::vector<float> d_filters(op.filters.size());
  ForEachWindow(op, [&](const Window& window) {
    const int64_t col = window.col;
    const float d_sum = d_out.row(window.last)[col] * ops::SiluSlope(window.Sum(x, op.filters));
    for (int64_t row = window.first; row <= window.last; ++row) {
      d_x.row(row)[col] += d_sum * op.filters.as<float>()[window.Tap(row)];
      d_filters[window.Tap(row)] += d_sum * x.row(row)[col];
    }
  });
  d_x.Store(op.d_x);
  if (!op.d_filters.tensor) return;
  StoreColumnSums(d_filters.data(), 1,
                  {op.d_filters.tensor.Values(0, op.filters.size()), op.d_filters.accumulate});
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace
}  // namespace octet::cpu
