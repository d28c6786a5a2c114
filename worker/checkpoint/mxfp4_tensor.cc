#include "worker/checkpoint/mxfp4_tensor.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace octet {
namespace {

constexpr int64_t kBlock = 32;
constexpr int kExponentBias = 127;
constexpr std::array<float, 16> kLevels = {0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                           -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};

}  // namespace

bool Mxfp4Tensor::IsIn(const FoundTensors& found, const ParameterPart& part) {
  return part.shape.size() == 3 && found.contains(part.name + "_blocks");
}

absl::StatusOr<Mxfp4Tensor> Mxfp4Tensor::Take(const ParameterPart& part, FoundTensors& found) {
  const std::string file = found.at(part.name + "_blocks").file;
  const auto take = [&](const char* suffix,
                        const std::vector<int64_t>& shape) -> absl::StatusOr<std::string_view> {
    const auto entry = found.extract(part.name + suffix);
    const StoredTensor* tensor = entry.empty() ? nullptr : entry.mapped().tensor;
    if (tensor != nullptr && tensor->dtype_name == "U8" && tensor->shape == shape &&
        part.shape.back() % kBlock == 0) {
      return tensor->bytes;
    }
    return absl::InvalidArgumentError(absl::StrCat(
        file, ": by config.json, tensor ", part.name, suffix, " must be U8 in the shape ",
        ShapeText(shape), "; use the config.json that belongs to these weights"));
  };
  std::vector<int64_t> shape = {part.shape[0], part.shape[1], part.shape[2] / kBlock};
  OCTET_ASSIGN_OR_RETURN(const std::string_view exponents, take("_scales", shape));
  shape.push_back(kBlock / 2);
  OCTET_ASSIGN_OR_RETURN(const std::string_view codes, take("_blocks", shape));
  return Mxfp4Tensor(codes, exponents);
}

void Mxfp4Tensor::Read(int64_t begin, std::span<float> values) const {
  for (int64_t index = begin, end = begin + std::ssize(values); index < end;) {
    const int64_t block = index / kBlock;
    const float scale = std::ldexp(1.0F, static_cast<uint8_t>(exponents_[block]) - kExponentBias);
    // The first of two codes is in the low half of their byte.
    for (; index < std::min(end, (block + 1) * kBlock); ++index)
      values[index - begin] = scale * kLevels[codes_[index / 2] >> index % 2 * 4 & 15];
  }
}

}  // namespace octet
