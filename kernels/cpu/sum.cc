#include "kernels/ops/sum.h"

#include <numeric>
#include <vector>

#include "kernels/cpu/floats.h"

namespace octet::cpu {
namespace {

void AddTerms(const ops::AddSum& op, const Tensor& tensor) {
  std::vector<double> partials(DivideUp(tensor.size(), kRunValues));
  ForEachRun(tensor, [&](int64_t begin, int64_t count) {
    const Floats run = Floats::Read(tensor.Values(begin, count));
    const float* values = run.data();
    double sum = 0;
    if (op.summand == ops::Summand::kSquares) {
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < count; ++i) sum += double{values[i]} * values[i];
    } else {
      sum = std::accumulate(values, values + count, 0.0);
    }
    partials[begin / kRunValues] = sum;
  });
  *op.total = std::accumulate(partials.begin(), partials.end(), *op.total);
}

void AddSum(const ops::AddSum& op) {
  for (const Tensor& tensor : op.tensors) AddTerms(op, tensor);
}

const bool kRegistered = Kernels::Register(AddSum);

}  // namespace
}  // namespace octet::cpu
