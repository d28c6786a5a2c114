#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/ops.h"

namespace octet::cpu {
namespace {

constexpr int64_t kRun = 4096;

// Calls visit(begin, count) for each run of a tensor's values, in parallel.
template <typename Visit>
void ForEachRun(const Tensor& tensor, Visit visit) {
#pragma omp parallel for if (tensor.size() > kRun)
  for (int64_t begin = 0; begin < tensor.size(); begin += kRun) {
    visit(begin, std::min(kRun, tensor.size() - begin));
  }
}

}  // namespace

void FillNormal(const Tensor& tensor, float deviation, uint64_t key) {
  ForEachRun(tensor, [&](int64_t begin, int64_t count) {
    const Tensor run = tensor.Values(begin, count);
    const Floats values = Floats::Blank(run);
    for (int64_t i = 0; i < count; ++i) values.data()[i] = deviation * RandomNormal(key, begin + i);
    values.Store(run);
  });
}

void AddSum(const Tensor& tensor, Summand summand, double* total) {
  std::vector<double> partials(DivideUp(tensor.size(), kRun));
  ForEachRun(tensor, [&](int64_t begin, int64_t count) {
    const Floats run = Floats::Read(tensor.Values(begin, count));
    const float* values = run.data();
    double sum = 0;
    if (summand == Summand::kSquares) {
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < count; ++i) sum += double{values[i]} * values[i];
    } else {
      sum = std::accumulate(values, values + count, 0.0);
    }
    partials[begin / kRun] = sum;
  });
  *total = std::accumulate(partials.begin(), partials.end(), *total);
}

void AdamW(const AdamWArgs& args) {
  ForEachRun(args.weight, [&](int64_t begin, int64_t count) {
    const auto run = [&](const Tensor& tensor) { return tensor.Values(begin, count); };
    const Floats gradient = Floats::Read(run(args.gradient));
    const Floats weight = Floats::Read(run(args.weight));
    const Floats first = Floats::Read(run(args.first_moment));
    const Floats second = Floats::Read(run(args.second_moment));
    // A copy that the stores cannot alias, so that the loop vectorises.
    const AdamWArgs settings = args;
    for (int64_t i = 0; i < count; ++i) {
      AdamWUpdate(settings, gradient.data()[i], weight.data()[i], first.data()[i],
                  second.data()[i]);
    }
    const auto store = [&](const Floats& values, const Tensor& tensor, int shift) {
      const Rounding rounding = {KeyFrom(args.rounding_key, begin), shift};
      EncodeStored(values.data(), run(tensor), &rounding);
    };
    store(weight, args.weight, 0);
    store(first, args.first_moment, kFirstMomentShift);
    store(second, args.second_moment, kSecondMomentShift);
  });
}

void AddStored(const AddStoredArgs& args) {
  ForEachRun(args.out, [&](int64_t begin, int64_t count) {
    std::array<float, kRun> sums;
    DecodeStored(args.term.Values(begin, count), sums.data());
    if (args.accumulate) {
      const Floats before = Floats::Read(args.out.Values(begin, count));
      for (int64_t i = 0; i < count; ++i) sums[i] += before.data()[i];
    }
    const Rounding rounding = {KeyFrom(args.rounding_key, begin)};
    EncodeStored(sums.data(), args.out.Values(begin, count), &rounding);
  });
}

}  // namespace octet::cpu
