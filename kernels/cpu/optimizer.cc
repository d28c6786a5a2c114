#include "kernels/ops/optimizer.h"

#include <array>

#include "kernels/cpu/floats.h"

namespace octet::cpu {
namespace {

void AdamW(const ops::AdamW& args) {
  ForEachRun(args.weight, [&](int64_t begin, int64_t count) {
    const auto run = [&](const Tensor& tensor) { return tensor.Values(begin, count); };
    const Floats gradient = Floats::Read(run(args.gradient));
    const Floats weight = Floats::Read(run(args.weight));
    const Floats first = Floats::Read(run(args.first_moment));
    const Floats second = Floats::Read(run(args.second_moment));
    // A copy that the stores cannot alias, so that the loop vectorises.
    const ops::AdamW settings = args;
    for (int64_t i = 0; i < count; ++i) {
      ops::AdamWUpdate(settings, gradient.data()[i], weight.data()[i], first.data()[i],
                       second.data()[i]);
    }
    const auto store = [&](const Floats& values, const Tensor& tensor, int shift) {
      const Rounding rounding = {KeyFrom(args.rounding_key, begin), shift};
      EncodeStored(values.data(), run(tensor), &rounding);
    };
    store(weight, args.weight, 0);
    store(first, args.first_moment, ops::kFirstMomentShift);
    store(second, args.second_moment, ops::kSecondMomentShift);
    if (args.scale == nullptr) return;
    const float largest = LargestMagnitude(Floats::Read(run(args.weight)).data(), count, 0);
#pragma omp critical
    args.scale->measured = LargestMagnitude(&largest, 1, args.scale->measured);
  });
}

void AddStored(const ops::AddStored& args) {
  ForEachRun(args.out, [&](int64_t begin, int64_t count) {
    std::array<float, kRunValues> sums;
    DecodeStored(args.term.Values(begin, count), sums.data());
    if (args.accumulate) {
      const Floats before = Floats::Read(args.out.Values(begin, count));
      for (int64_t i = 0; i < count; ++i) sums[i] += before.data()[i];
    }
    const Rounding rounding = {KeyFrom(args.rounding_key, begin)};
    EncodeStored(sums.data(), args.out.Values(begin, count), &rounding);
  });
}

const bool kRegistered = Kernels::Register(AdamW, AddStored);

}  // namespace
}  // namespace octet::cpu
