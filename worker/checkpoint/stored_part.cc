#include "worker/checkpoint/stored_part.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/device/tensor.h"

namespace octet {
namespace {

void ReadFloats(const StoredTensor& tensor, int64_t begin, std::span<float> values) {
  const DType dtype = tensor.dtype.value_or(DType::kF32);
  Decode(dtype, tensor.bytes.data() + begin * SizeOf(dtype), std::ssize(values), values.data());
}

}  // namespace

bool HoldsFloats(const StoredTensor& tensor) {
  return tensor.dtype == DType::kF32 || tensor.dtype == DType::kF16 || tensor.dtype == DType::kBF16;
}

float FloatAt(const StoredTensor& tensor, int64_t index) {
  float value = 0;
  ReadFloats(tensor, index, {&value, 1});
  return value;
}

void ReadStoredPart(const StoredTensor& tensor, const ParameterPart& part, int64_t begin,
                    std::span<float> values) {
  if (!part.transposed) return ReadFloats(tensor, begin, values);
  const int64_t rows = part.rows();
  const int64_t cols = part.shape.back();
  std::vector<float> column;
  // One matrix at a time, and of it the rows that are asked for, column by column.
  while (!values.empty()) {
    const int64_t inside = begin % (rows * cols);
    const int64_t count = std::min(std::ssize(values), rows * cols - inside);
    const int64_t first_row = inside / cols;
    column.resize(DivideUp(inside + count, cols) - first_row);
    for (int64_t col = 0; col < cols; ++col) {
      ReadFloats(tensor, begin - inside + col * rows + first_row, column);
      for (int64_t row = 0; row < std::ssize(column); ++row) {
        const int64_t place = (first_row + row) * cols + col - inside;
        if (place >= 0 && place < count) values[place] = column[row];
      }
    }
    begin += count;
    values = values.subspan(count);
  }
}

std::string ShapeText(const std::vector<int64_t>& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace octet
