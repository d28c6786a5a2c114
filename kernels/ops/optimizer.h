#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/device/blocks.h"
#include "kernels/device/random.h"
#include "kernels/ops/op.h"

namespace octet::ops {

// The tensors may be in any storage format. What is not FP32 is rounded stochastically.
struct AdamW {
  Tensor weight;
  Tensor gradient;
  Tensor first_moment;
  Tensor second_moment;
  // Multiplies the gradient: the mean over targets and clipping.
  float gradient_scale = 1;
  float learning_rate = 0;
  // 1 - beta, which FP32 holds more exactly than beta.
  float first_rate = 0;
  float second_rate = 0;
  // 1 / (1 - beta^t).
  float first_correction = 1;
  float second_correction = 1;
  float epsilon = 0;
  float weight_decay = 0;
  uint64_t rounding_key = 0;
  // If present, its `measured` is raised to the new weights' largest magnitude, for their Cast.
  Fp8Scale* scale = nullptr;

  static const char* name() { return "adamw"; }
};

// Which of a position's random bits round each moment. The weight has the lowest.
inline constexpr int kFirstMomentShift = 16;
inline constexpr int kSecondMomentShift = 32;

OCTET_ANY_DEVICE void AdamWUpdate(const AdamW& args, float gradient, float& weight, float& first,
                                  float& second) {
  gradient *= args.gradient_scale;
  first += args.first_rate * (gradient - first);
  second += args.second_rate * (gradient * gradient - second);
  const float direction =
      first * args.first_correction / (sqrtf(second * args.second_correction) + args.epsilon);
  weight -= args.learning_rate * (direction + args.weight_decay * weight);
}

// `term` replaces `out` or is added to it, each in any storage format, and the result is rounded
// stochastically.
struct AddStored {
  Tensor term;
  Tensor out;
  bool accumulate = false;
  uint64_t rounding_key = 0;

  static const char* name() { return "accumulate"; }
};

}  // namespace octet::ops
