#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/device/tensor.h"

// Both activation functions are x * sigmoid(logit(x)). For the tanh form of GELU that is because
// 1 + tanh(u) = 2 * sigmoid(2 * u).

namespace octet::ops {

enum class Activation : uint8_t { kSilu, kGeluTanh };

inline constexpr float kGeluScale = 1.5957691F;  // 2 * sqrt(2 / pi)
inline constexpr float kGeluCubic = 0.044715F;

OCTET_ANY_DEVICE float Sigmoid(float x) { return 1 / (1 + expf(-x)); }

OCTET_ANY_DEVICE float Silu(float x) { return x * Sigmoid(x); }

OCTET_ANY_DEVICE float GeluLogit(float x) { return kGeluScale * x * (1 + kGeluCubic * x * x); }

// GELU's derivative at `x`, given the sigmoid of its logit.
OCTET_ANY_DEVICE float GeluSlope(float x, float sigmoid) {
  return sigmoid + x * sigmoid * (1 - sigmoid) * kGeluScale * (1 + 3 * kGeluCubic * x * x);
}

// The exact GELU is x times the normal distribution's CDF.
OCTET_ANY_DEVICE float NormalCdf(float x) { return 0.5F * erfcf(-0.70710678F * x); }

// Its derivative at `x`, given that CDF.
OCTET_ANY_DEVICE float ExactGeluSlope(float x, float cdf) {
  return cdf + x * 0.39894228F * expf(-0.5F * x * x);
}

template <Activation kActivation>
OCTET_ANY_DEVICE float Logit(float x) {
  return kActivation == Activation::kSilu ? x : GeluLogit(x);
}

template <Activation kActivation>
OCTET_ANY_DEVICE float Slope(float x, float sigmoid) {
  return kActivation == Activation::kSilu ? sigmoid + x * sigmoid * (1 - sigmoid)
                                          : GeluSlope(x, sigmoid);
}

OCTET_ANY_DEVICE float SiluSlope(float x) { return Slope<Activation::kSilu>(x, Sigmoid(x)); }

}  // namespace octet::ops
