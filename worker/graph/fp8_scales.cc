#include "worker/graph/fp8_scales.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace octet {

Fp8Health Fp8Health::Worse(const Fp8Health& other) const {
  return {finite && other.finite, std::min(smallest_scale, other.smallest_scale),
          std::max(saturation_ratio, other.saturation_ratio),
          std::max(underflow_ratio, other.underflow_ratio)};
}

Fp8Scales::Fp8Scales(Backend& backend, Arena& arena, int count, DType format,
                     const Fp8Recipe& recipe, int slots)
    : backend_(backend),
      recipe_(recipe),
      target_(std::ldexp(LargestFp8(format), -recipe.margin)),
      slots_(slots),
      device_(arena.TakeArray<Fp8Scale>(count * slots)),
      host_(count),
      history_(count) {}

float Fp8Scales::LargestOfHistory(int index) const {
  const std::vector<float>& history = history_[index];
  return history.empty() ? 0 : *std::max_element(history.begin(), history.end());
}

Operand Fp8Scales::Bind(int index, Operand operand, int slot) const {
  if (!operand || !IsFp8(operand.dtype())) return operand;
  operand.scale = device_ + slot * host_.size() + index;
  operand.fit_to = IsMeasured(index) ? target_ : 0;
  return operand;
}

absl::StatusOr<std::vector<Fp8Scale>> Fp8Scales::Collect() const {
  std::vector<Fp8Scale> records(host_.size() * slots_);
  OCTET_RETURN_IF_ERROR(
      backend_.Download(device_, records.size() * sizeof(Fp8Scale), records.data()));
  return records;
}

void Fp8Scales::PutBack(std::span<const Fp8Scale> records) {
  backend_.Upload(records.data(), records.size_bytes(), device_);
}

Fp8Health Fp8Scales::Advance(std::span<const Fp8Scale> records) {
  Fp8Scale total;
  for (size_t i = 0; i < records.size(); ++i) {
    const Fp8Scale& record = records[i];
    float& amax = host_[i % host_.size()].amax;
    if (std::isnan(record.amax) || record.amax > amax) amax = record.amax;
    host_[i % host_.size()].values += record.values;
    total.values += record.values;
    total.saturated += record.saturated;
    total.underflowed += record.underflowed;
  }

  for (int index = 0; index < std::ssize(host_); ++index) {
    Fp8Scale& seen = host_[index];
    if (seen.values == 0) continue;
    // A measured scale changes with each micro-batch; this is the smallest that it was.
    if (IsMeasured(index)) seen.Fit(seen.amax, target_);
    last_casts_[index] = {seen.scale, seen.amax};

    std::vector<float>& history = history_[index];
    if (std::isfinite(seen.amax)) history.push_back(seen.amax);
    if (std::ssize(history) > recipe_.amax_history) history.erase(history.begin());
    if (recipe_.delayed) seen.Fit(LargestOfHistory(index), target_);
    seen = {seen.inverse, seen.scale};
  }
  Restore();
  Fp8Health health{.smallest_scale =
                       last_casts_.empty() ? 1 : std::numeric_limits<double>::infinity()};
  for (const auto& [index, cast] : last_casts_) {
    health.smallest_scale = std::min<double>(health.smallest_scale, cast.first);
    health.finite &= std::isfinite(cast.second);
  }
  const double values = std::max<double>(total.values, 1);
  health.saturation_ratio = total.saturated / values;
  health.underflow_ratio = total.underflowed / values;
  return health;
}

void Fp8Scales::SetHistory(const std::vector<std::vector<float>>& history) {
  if (history.size() != history_.size()) return;
  for (int index = 0; index < std::ssize(history); ++index) {
    const int64_t kept = std::min<int64_t>(std::ssize(history[index]), recipe_.amax_history);
    history_[index].assign(history[index].end() - kept, history[index].end());
    if (recipe_.delayed) host_[index].Fit(LargestOfHistory(index), target_);
  }
  Restore();
}

void Fp8Scales::Restore() {
  for (int slot = 0; slot < slots_; ++slot)
    backend_.Upload(host_.data(), host_.size() * sizeof(Fp8Scale), device_ + slot * host_.size());
}

}  // namespace octet
