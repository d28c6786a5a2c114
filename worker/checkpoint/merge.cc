#include "worker/checkpoint/merge.h"

#include <algorithm>
#include <map>
#include <utility>

#include "worker/models/module_names.h"

namespace octet {
namespace {

class Merger {
 public:
  Merger(ReadValues read, const ParameterTable& table, const PretrainedWeights& base)
      : read_(std::move(read)), table_(table), base_(base) {
    for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
      for (const ParameterPart& part : table.all[id].parts) places_[part.name] = {id, &part};
    }
  }

  // `values` lie in one part.
  absl::Status operator()(ParameterId id, int64_t offset, std::span<float> values) {
    const Parameter& parameter = table_.all[id];
    if (parameter.trained) return read_(id, offset, values);
    const ParameterPart& part = *std::ranges::find_if(
        parameter.parts, [&](const auto& each) { return offset < each.offset + each.size(); });
    base_.Read(part, offset - part.offset, values);
    const std::string module = ModuleOf(part.name);
    if (!part.name.ends_with(".weight") || !places_.contains(module + kLoraA))
      return absl::OkStatus();
    if (std::exchange(module_, module) != module) {
      OCTET_RETURN_IF_ERROR(ReadWhole(module + kLoraA, a_));
      OCTET_RETURN_IF_ERROR(ReadWhole(module + kLoraB, b_));
    }
    AddUpdate(part, offset - part.offset, values);
    return absl::OkStatus();
  }

 private:
  absl::Status ReadWhole(const std::string& name, std::vector<float>& values) const {
    const auto& [id, part] = places_.at(name);
    values.resize(part->size());
    return read_(id, part->offset, values);
  }

  // Adds scale * B * A, from value `begin` of the part on.
  void AddUpdate(const ParameterPart& part, int64_t begin, std::span<float> values) const {
    const int64_t rows = part.shape.front();
    const int64_t cols = part.shape.back();
    const int64_t rank = std::ssize(a_) / cols;
    const int64_t end = begin + std::ssize(values);
    const int64_t end_row = DivideUp(end, cols);
    const auto scale = static_cast<float>(table_.adapter_scale);
#pragma omp parallel for
    for (int64_t row = begin / cols; row < end_row; ++row) {
      std::vector<float> sums(cols);
      for (int64_t k = 0; k < rank; ++k) {
        const float factor = b_[k * rows + row];
        for (int64_t col = 0; col < cols; ++col) sums[col] += factor * a_[k * cols + col];
      }
      for (int64_t at = std::max(begin, row * cols); at < std::min(end, (row + 1) * cols); ++at)
        values[at - begin] += scale * sums[at - row * cols];
    }
  }

  ReadValues read_;
  const ParameterTable& table_;
  const PretrainedWeights& base_;
  std::map<std::string, std::pair<ParameterId, const ParameterPart*>> places_;
  // The last module that was read, with its A, and its B as rank x outputs.
  std::string module_;
  std::vector<float> a_;
  std::vector<float> b_;
};

}  // namespace

ReadValues MergingAdapters(ReadValues read, const ParameterTable& table,
                           const PretrainedWeights& base) {
  return Merger(std::move(read), table, base);
}

}  // namespace octet
