#pragma once

#include <type_traits>

#include "kernels/cuda/operand_writer.cuh"
#include "kernels/ops/glu.h"

// The arithmetic of a GLU, for its own kernels and for the GEMMs that end with one.

namespace octet::cuda {

template <ops::Activation kActivation>
__device__ float Sigmoid(float gate) {
  return FastInverse(1 + FastExp(-ops::Logit<kActivation>(gate)));
}

template <ops::Activation kActivation>
__device__ Floats Gated(const Floats& gate, Floats up) {
#pragma unroll
  for (int j = 0; j < kVector; ++j) up[j] *= gate[j] * Sigmoid<kActivation>(gate[j]);
  return up;
}

struct GluGradients {
  template <ops::Activation kActivation>
  __device__ static GluGradients Of(const Floats& gate, const Floats& up, const Floats& d_out) {
    GluGradients results;
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      const float sigmoid = Sigmoid<kActivation>(gate[j]);
      const float activated = gate[j] * sigmoid;
      results.d_gate[j] = d_out[j] * up[j] * ops::Slope<kActivation>(gate[j], sigmoid);
      results.d_up[j] = d_out[j] * activated;
      results.out[j] = up[j] * activated;
    }
    return results;
  }

  Floats d_gate, d_up;
  // The forward result again.
  Floats out;
};

// Of GateUpCodes: a row's scale for the block that has this column.
__device__ inline float& ScaleOf(const ops::GateUpCodes& rounded, int row, int col) {
  return *At<float>(rounded.scales, col / ops::GateUpCodes::kBlock, row);
}

// The exact inverse of a power of two.
__device__ inline float InverseOfScale(float scale) {
  return __uint_as_float(2 * __float_as_uint(1) - __float_as_uint(scale));
}

// Calls visit(std::integral_constant<Activation, ...>).
template <typename Visit>
void WithActivation(ops::Activation activation, Visit visit) {
  using enum ops::Activation;
  if (activation == kSilu) return visit(std::integral_constant<ops::Activation, kSilu>{});
  visit(std::integral_constant<ops::Activation, kGeluTanh>{});
}

}  // namespace octet::cuda
