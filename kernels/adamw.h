#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/random.h"
#include "kernels/tensor.h"

namespace octet {

// The weights and the moments may each be FP32 or BF16; BF16 is rounded stochastically.
struct AdamWArgs {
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
};

// Updates the value at `position`. What is stored as BF16 comes back exactly representable in it.
OCTET_ANY_DEVICE void AdamWUpdate(const AdamWArgs& args, int64_t position, float gradient,
                                  float& weight, float& first, float& second) {
  gradient *= args.gradient_scale;
  first += args.first_rate * (gradient - first);
  second += args.second_rate * (gradient * gradient - second);
  const float direction =
      first * args.first_correction / (sqrtf(second * args.second_correction) + args.epsilon);
  weight -= args.learning_rate * (direction + args.weight_decay * weight);

  const uint64_t noise = RandomBits(args.rounding_key, position);
  if (args.weight.dtype == DType::kBF16) weight = RoundToBf16Stochastically(weight, noise);
  if (args.first_moment.dtype == DType::kBF16) {
    first = RoundToBf16Stochastically(first, noise >> 16);
    second = RoundToBf16Stochastically(second, noise >> 32);
  }
}

}  // namespace octet
