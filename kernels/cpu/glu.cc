#include "kernels/ops/glu.h"

#include <algorithm>

#include "kernels/cpu/floats.h"

namespace octet::cpu {
namespace {

using ops::Activation;
using ops::GateUpCodes;

template <Activation kActivation>
float Sigmoid(float gate) {
  return ops::Sigmoid(ops::Logit<kActivation>(gate));
}

// Calls visit(row, col, count, scale) for each block of gates.
template <typename Visit>
void ForEachBlock(const GateUpCodes& rounded, Visit visit) {
  const int64_t width = rounded.codes.cols / 2;
#pragma omp parallel for
  for (int64_t row = 0; row < rounded.codes.rows; ++row) {
    for (int64_t col = 0; col < width; col += GateUpCodes::kBlock) {
      visit(row, col, std::min<int64_t>(GateUpCodes::kBlock, width - col),
            rounded.scales.as<float>()[col / GateUpCodes::kBlock * rounded.scales.cols + row]);
    }
  }
}

void Round(const Floats& gate_up, const GateUpCodes& rounded) {
  const Floats codes = Floats::Blank(rounded.codes);
  const int64_t width = rounded.codes.cols / 2;
  ForEachBlock(rounded, [&](int64_t row, int64_t col, int64_t count, float& scale) {
    const float* gate = gate_up.row(row) + col;
    scale = GateUpCodes::ScaleFor(
        LargestMagnitude(gate, count, LargestMagnitude(gate + width, count, 0)));
    for (const int64_t first : {col, width + col}) {
      for (int64_t i = first; i < first + count; ++i)
        codes.row(row)[i] = gate_up.row(row)[i] / scale;
    }
  });
  Encode(codes.data(), rounded.codes.size(), DType::kE4M3, rounded.codes.data);
}

Floats Restore(const GateUpCodes& rounded) {
  Floats gate_up = Floats::Read(rounded.codes);
  ForEachBlock(rounded, [&](int64_t row, int64_t col, int64_t count, float scale) {
    for (const int64_t first : {col, rounded.codes.cols / 2 + col}) {
      for (int64_t i = first; i < first + count; ++i) gate_up.row(row)[i] *= scale;
    }
  });
  return gate_up;
}

template <Activation kActivation>
void WriteGated(const Floats& in, const Operand& out) {
  const Floats result = Floats::Blank(out);
  const int64_t width = out.cols();
#pragma omp parallel for
  for (int64_t row = 0; row < out.rows(); ++row) {
    const float* gate = in.row(row);
    const float* up = gate + width;
    float* values = result.row(row);
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) values[i] = gate[i] * Sigmoid<kActivation>(gate[i]) * up[i];
  }
  result.Store(out);
}

template <Activation kActivation>
void BackwardWith(const ops::GluBackward& op) {
  const Floats in = op.rounded ? Restore(op.rounded) : Floats::Read(op.gate_up);
  const Floats d_out = Floats::Read(op.d_out);
  const Floats result = Floats::Blank(op.d_gate_up);
  const int64_t width = op.d_out.cols;
#pragma omp parallel for
  for (int64_t row = 0; row < op.d_out.rows; ++row) {
    const float* gate = in.row(row);
    const float* up = gate + width;
    const float* upstream = d_out.row(row);
    float* d_gate = result.row(row);
    float* d_up = d_gate + width;
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      const float sigmoid = Sigmoid<kActivation>(gate[i]);
      const float activated = gate[i] * sigmoid;
      d_gate[i] = upstream[i] * up[i] * ops::Slope<kActivation>(gate[i], sigmoid);
      d_up[i] = upstream[i] * activated;
    }
  }
  result.Store(op.d_gate_up);

  if (op.out) {
    // Forward has recorded these values already.
    Fp8Scale unrecorded = op.out.scale ? *op.out.scale : Fp8Scale{};
    WriteGated<kActivation>(in, {op.out.values, op.out.transposed, &unrecorded});
  }
}

void Forward(const ops::Glu& op) {
  const Floats in = Floats::Read(op.gate_up);
  if (op.rounded) Round(in, op.rounded);
  if (op.activation == Activation::kSilu) return WriteGated<Activation::kSilu>(in, op.out);
  WriteGated<Activation::kGeluTanh>(in, op.out);
}

void Backward(const ops::GluBackward& op) {
  if (op.activation == Activation::kSilu) return BackwardWith<Activation::kSilu>(op);
  BackwardWith<Activation::kGeluTanh>(op);
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace
}  // namespace octet::cpu
