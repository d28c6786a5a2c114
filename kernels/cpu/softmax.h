#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/floats.h"

namespace octet::cpu {

// Replaces `count` scores with their softmax, and returns the log of the sum of their exponentials.
inline float Softmax(float* scores, int64_t count) {
  float largest = scores[0];
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < count; ++i) largest = largest > scores[i] ? largest : scores[i];

  // FP32 would drift over a large vocabulary, so it sums only short runs.
  constexpr int64_t kRun = 256;
  double sum = 0;
  for (int64_t begin = 0; begin < count; begin += kRun) {
    const int64_t end = std::min(begin + kRun, count);
    float run = 0;
#pragma omp simd reduction(+ : run)
    for (int64_t i = begin; i < end; ++i) {
      scores[i] = expf(scores[i] - largest);
      run += scores[i];
    }
    sum += run;
  }
  const auto inverse = static_cast<float>(1 / sum);
  for (int64_t i = 0; i < count; ++i) scores[i] *= inverse;
  return largest + static_cast<float>(std::log(sum));
}

}  // namespace octet::cpu
