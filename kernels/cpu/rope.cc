#include <algorithm>
#include <functional>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/ops.h"

namespace octet::cpu {
namespace {

// Turns each query and key head of a row by its position's angles, or with `sign` -1 back again.
// As in transformers, a value is paired with the one half a head further on.
void Rotate(const Rotation& rotation, int64_t row, float sign, float* values) {
  const int half = rotation.shape.head_dim / 2;
  const int32_t position = rotation.packing.positions.as<int32_t>()[row];
  const float* cosines = rotation.table.Rows(position, 1).as<float>();
  const float* sines = cosines + half;
  for (int head = 0; head < rotation.shape.heads + rotation.shape.kv_heads; ++head) {
    float* first = values + head * rotation.shape.head_dim;
    float* second = first + half;
    for (int i = 0; i < half; ++i) {
      const float a = first[i];
      first[i] = a * cosines[i] - second[i] * sign * sines[i];
      second[i] = second[i] * cosines[i] + a * sign * sines[i];
    }
  }
}

}  // namespace

void Rope(const RopeArgs& args) {
  const Floats qkv = Floats::Read(args.qkv);
  const float* bias = args.bias.as<float>();
#pragma omp parallel for
  for (int64_t row = 0; row < args.rotation.packing.tokens; ++row) {
    float* values = qkv.row(row);
    if (bias != nullptr) std::transform(bias, bias + args.qkv.cols, values, values, std::plus());
    Rotate(args.rotation, row, 1, values);
  }
  qkv.Store(args.qkv);
}

void RopeBackward(const RopeBackwardArgs& args) {
  const AttentionShape& shape = args.rotation.shape;
  const int64_t tokens = args.rotation.packing.tokens;
  const Floats query = Floats::Read(args.d_rotated.query);
  const Floats key = Floats::Read(args.d_rotated.key);
  const Floats value = Floats::Read(args.d_rotated.value);
  const Floats d_qkv = Floats::Blank(args.d_qkv);
#pragma omp parallel for
  for (int64_t row = 0; row < tokens; ++row) {
    float* next = std::copy_n(query.row(row), shape.query_width(), d_qkv.row(row));
    next = std::copy_n(key.row(row), shape.kv_width(), next);
    std::copy_n(value.row(row), shape.kv_width(), next);
    Rotate(args.rotation, row, -1, d_qkv.row(row));
  }
  std::fill(d_qkv.row(tokens), d_qkv.row(args.d_qkv.rows()), 0.0F);
  if (args.d_bias.tensor) StoreColumnSums(d_qkv.data(), tokens, args.d_bias);
  d_qkv.Store(args.d_qkv);
}

}  // namespace octet::cpu
