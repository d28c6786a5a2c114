#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "worker/data/dataset.h"

namespace octet {

using Samples = std::vector<int64_t>;
using Steps = std::vector<Samples>;

// Samples that have a length and no tokens.
class Lengths final : public Dataset {
 public:
  explicit Lengths(std::vector<int32_t> lengths) : lengths_(std::move(lengths)) {}

  int64_t size() const override { return std::ssize(lengths_); }
  int32_t Length(int64_t sample) const override { return lengths_.at(sample); }
  void Read(int64_t, std::span<int32_t>, std::span<int32_t>) const override { ADD_FAILURE(); }

  int64_t TokensOf(const Samples& samples) const {
    int64_t tokens = 0;
    for (const int64_t sample : samples) tokens += Length(sample);
    return tokens;
  }

 private:
  std::vector<int32_t> lengths_;
};

inline Lengths RandomLengths(int count, int longest, int seed) {
  std::mt19937 random(seed);
  std::vector<int32_t> lengths(count);
  for (int32_t& length : lengths) length = 2 + random() % (longest - 1);
  return Lengths(lengths);
}

inline Samples UpTo(int64_t count) {
  Samples samples(count);
  std::iota(samples.begin(), samples.end(), 0);
  return samples;
}

inline Samples Sorted(Samples samples) {
  std::sort(samples.begin(), samples.end());
  return samples;
}

inline Samples Joined(const Steps& steps) {
  Samples all;
  for (const Samples& step : steps) all.insert(all.end(), step.begin(), step.end());
  return all;
}

}  // namespace octet
