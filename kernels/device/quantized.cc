#include "kernels/device/quantized.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "kernels/device/blocks.h"

// The order of the operations is bitsandbytes', so that the codes and values are equal to its own.

namespace octet {
namespace {

std::array<float, kNf4Codes - 1> Nf4Midpoints() {
  std::array<float, kNf4Codes - 1> midpoints{};
  for (int code = 0; code + 1 < kNf4Codes; ++code)
    midpoints[code] = (Nf4Level(code) + Nf4Level(code + 1)) / 2;
  return midpoints;
}

void QuantizeNf4(std::span<const float> values, float scale, uint8_t* codes) {
  static const std::array midpoints = Nf4Midpoints();
  const float factor = 1 / std::max(scale, 1e-38F);
  // Whole blocks in arrays of their own let the compiler vectorise this.
  for (size_t first = 0; first < values.size(); first += kNf4Block) {
    const size_t count = std::min<size_t>(kNf4Block, values.size() - first);
    std::array<float, kNf4Block> block{};
    std::copy_n(&values[first], count, block.begin());
    std::array<int, kNf4Block> below{};
    for (int i = 0; i < kNf4Block; ++i) {
#pragma GCC unroll 15
      for (const float midpoint : midpoints) below[i] += block[i] * factor > midpoint ? 1 : 0;
    }
    std::copy_n(below.begin(), count, codes + first);
  }
}

// bitsandbytes takes a matrix to FP16 before it makes int8 of it.
std::vector<float> RoundedToFp16(std::span<const float> values) {
  std::vector<uint16_t> halves(values.size());
  std::vector<float> rounded(values.size());
  Encode(values.data(), std::ssize(values), DType::kF16, halves.data());
  Decode(DType::kF16, halves.data(), std::ssize(values), rounded.data());
  return rounded;
}

void QuantizeInt8(std::span<const float> values, float scale, uint8_t* codes) {
  const float factor = scale > 0 ? 1 / scale * 127 : 0;
  for (const float value : RoundedToFp16(values))
    *codes++ = static_cast<uint8_t>(std::lrint(value * factor));
}

void QuantizeFp8(std::span<const float> values, float scale, uint8_t* codes) {
  std::vector<float> scaled(values.begin(), values.end());
  for (float& value : scaled) value /= scale;
  Encode(scaled.data(), std::ssize(scaled), DType::kE4M3, codes);
}

}  // namespace

const char* NameOf(CodeFormat format) {
  constexpr std::array kNames = {"none", "fp8", "int8", "nf4"};
  return kNames[static_cast<size_t>(format)];
}

float QuantizationScale(CodeFormat format, float amax) {
  if (format == CodeFormat::kFp8) return BlockScale(amax);
  return format == CodeFormat::kInt8 ? RoundedToFp16({&amax, 1}).front() : amax;
}

void Quantize(CodeFormat format, std::span<const float> values, float scale, uint8_t* codes) {
  if (format == CodeFormat::kNf4) return QuantizeNf4(values, scale, codes);
  if (format == CodeFormat::kInt8) return QuantizeInt8(values, scale, codes);
  QuantizeFp8(values, scale, codes);
}

void Dequantize(CodeFormat format, const uint8_t* codes, float scale, std::span<float> values) {
  if (format == CodeFormat::kFp8) {
    Decode(DType::kE4M3, codes, std::ssize(values), values.data());
    for (float& value : values) value *= scale;
  } else if (format == CodeFormat::kInt8) {
    for (float& value : values) value = Int8Value(static_cast<int8_t>(*codes++), scale);
  } else {
    for (float& value : values) value = Nf4Level(*codes++) * scale;
  }
}

}  // namespace octet
