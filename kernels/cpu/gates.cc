#include "kernels/ops/gates.h"

#include <cstring>
#include <numeric>
#include <vector>

#include "kernels/cpu/floats.h"
#include "kernels/ops/activation.h"

namespace octet::cpu {
namespace {

void SigmoidGate(const ops::SigmoidGate& op) {
  const Floats x = Floats::Read(op.x);
  const Floats gates = Floats::Read(op.gates);
  const Floats out = Floats::Blank(op.out);
#pragma omp parallel for
  for (int64_t i = 0; i < op.x.size(); ++i)
    out.data()[i] = x.data()[i] * ops::Sigmoid(gates.data()[i]);
  out.Store(op.out);
}

void SigmoidGateBackward(const ops::SigmoidGateBackward& op) {
  const Floats x = Floats::Read(op.x);
  const Floats gates = Floats::Read(op.gates);
  const Floats d_out = Floats::Read(op.d_out);
  const Floats d_x = Floats::Blank(op.d_x);
  const Floats d_gates = Floats::Blank(op.d_gates);
#pragma omp parallel for
  for (int64_t i = 0; i < op.x.size(); ++i) {
    const float sigmoid = ops::Sigmoid(gates.data()[i]);
    d_x.data()[i] = d_out.data()[i] * sigmoid;
    d_gates.data()[i] = d_x.data()[i] * x.data()[i] * (1 - sigmoid);
  }
  d_x.Store(op.d_x);
  d_gates.Store(op.d_gates);
}

float InverseRms(const float* head, int64_t width, float epsilon) {
  return 1 / std::sqrt(std::inner_product(head, head + width, head, 0.0F) / width + epsilon);
}

void GatedNorm(const ops::GatedNorm& op) {
  const Floats x = Floats::Read(op.x);
  const Floats gates = Floats::Read(op.gates);
  const Floats out = Floats::Blank(op.out);
  const int64_t width = op.weight.size();
#pragma omp parallel for
  for (int64_t first = 0; first < op.x.size(); first += width) {
    const float inverse = InverseRms(x.data() + first, width, op.epsilon);
    for (int64_t i = first; i < first + width; ++i) {
      out.data()[i] =
          x.data()[i] * inverse * op.weight.as<float>()[i - first] * ops::Silu(gates.data()[i]);
    }
  }
  out.Store(op.out);
}

void GatedNormBackward(const ops::GatedNormBackward& op) {
  const Floats x = Floats::Read(op.x);
  const Floats gates = Floats::Read(op.gates);
  const Floats d_out = Floats::Read(op.d_out);
  const Floats d_x = Floats::Blank(op.d_x);
  const Floats d_gates = Floats::Blank(op.d_gates);
  const int64_t width = op.weight.size();
  std::vector<float> d_weights(op.x.size());
#pragma omp parallel for
  for (int64_t first = 0; first < op.x.size(); first += width) {
    const float inverse = InverseRms(x.data() + first, width, op.epsilon);
    float along = 0;
    for (int64_t i = first; i < first + width; ++i) {
      const float weight = op.weight.as<float>()[i - first];
      const float normed = x.data()[i] * inverse;
      const float d_weighted = d_out.data()[i] * ops::Silu(gates.data()[i]);
      d_gates.data()[i] = d_out.data()[i] * normed * weight * ops::SiluSlope(gates.data()[i]);
      d_weights[i] = d_weighted * normed;
      d_x.data()[i] = d_weighted * weight;
      along += d_x.data()[i] * normed / width;
    }
    for (int64_t i = first; i < first + width; ++i)
      d_x.data()[i] = inverse * (d_x.data()[i] - x.data()[i] * inverse * along);
  }
  d_x.Store(op.d_x);
  d_gates.Store(op.d_gates);
  StoreColumnSums(d_weights.data(), op.x.size() / width, op.d_weight);
}

// Calls copy(place in `joint`, place in `qkv` or `gates`, bytes) for each run of each row.
template <typename Op, typename Copy>
void ForEachHead(const Op& op, Copy copy) {
  const int64_t width = op.head_dim;
  const int64_t queries = op.gates.cols;
  const int64_t size = SizeOf(op.joint.dtype);
  for (int64_t row = 0; row < op.joint.rows; ++row) {
    const auto at = [&](const Tensor& matrix, int64_t col) {
      return matrix.Values(row * matrix.cols + col, 0).data;
    };
    for (int64_t col = 0; col < queries; col += width) {
      copy(at(op.joint, 2 * col), at(op.qkv, col), width * size);
      copy(at(op.joint, 2 * col + width), at(op.gates, col), width * size);
    }
    copy(at(op.joint, 2 * queries), at(op.qkv, queries), (op.qkv.cols - queries) * size);
  }
}

void SplitGates(const ops::SplitGates& op) {
  ForEachHead(op, [](void* joint, void* apart, size_t bytes) { std::memcpy(apart, joint, bytes); });
}

void JoinGates(const ops::JoinGates& op) {
  ForEachHead(op, [](void* joint, void* apart, size_t bytes) { std::memcpy(joint, apart, bytes); });
}

const bool kRegistered = Kernels::Register(SigmoidGate, SigmoidGateBackward, GatedNorm,
                                           GatedNormBackward, SplitGates, JoinGates);

}  // namespace
}  // namespace octet::cpu
