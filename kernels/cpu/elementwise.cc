#include "kernels/ops/elementwise.h"

#include "kernels/cpu/floats.h"
#include "kernels/device/random.h"

namespace octet::cpu {
namespace {

void Add(const ops::Add& op) {
  const Floats left = Floats::Read(op.left);
  const Floats right = Floats::Read(op.right);
  const Floats out = Floats::Blank(op.out);
  for (int64_t i = 0; i < op.out.size(); ++i) out.data()[i] = left.data()[i] + right.data()[i];
  out.Store(op.out);
}

void Scale(const ops::Scale& op) {
  const Floats x = Floats::Read(op.x);
  const Floats out = Floats::Blank(op.out);
  const float factor = op.RoundedFactor();
  for (int64_t i = 0; i < op.out.size(); ++i) out.data()[i] = x.data()[i] * factor;
  out.Store(op.out);
}

void AddNoise(const ops::AddNoise& op) {
  const Tensor out = op.out.FirstRows(op.noise.rows);
  const auto* noise = op.noise.as<ops::RowNoise>();
  const Floats sums = Floats::Read(out);
#pragma omp parallel for
  for (int64_t row = 0; row < out.rows; ++row) {
    for (int64_t col = 0; col < out.cols; ++col) {
      sums.row(row)[col] += noise[row].bound * RandomUniform(noise[row].key, col);
    }
  }
  sums.Store(out);
}

void AddBias(const ops::AddBias& op) {
  const Tensor out = op.out.FirstRows(op.tokens);
  const Floats sums = Floats::Read(out);
  for (int64_t row = 0; row < out.rows; ++row) {
    for (int64_t col = 0; col < out.cols; ++col) sums.row(row)[col] += op.bias.as<float>()[col];
  }
  sums.Store(out);
}

void BiasGradient(const ops::BiasGradient& op) {
  StoreColumnSums(Floats::Read(op.d_out).data(), op.d_out.rows, op.d_bias);
}

const bool kRegistered = Kernels::Register(Add, Scale, AddNoise, AddBias, BiasGradient);

}  // namespace
}  // namespace octet::cpu
