#pragma once

#include <cmath>

namespace octet::cpu {

inline float Sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

inline float Silu(float x) { return x * Sigmoid(x); }

inline float SiluSlope(float x) {
  const float sigmoid = Sigmoid(x);
  return sigmoid + x * sigmoid * (1 - sigmoid);
}

}  // namespace octet::cpu
