#include "worker/optimizer/adamw.h"

#include <algorithm>
#include <cmath>

namespace octet {

AdamW::AdamW(Backend& backend, Arena& arena, const std::vector<Target>& targets, DType moments,
             const AdamWSettings& settings)
    : backend_(backend), settings_(settings) {
  for (const Target& target : targets) {
    const auto take = [&] {
      return arena.Take(target.is_vector ? DType::kF32 : moments, 1, target.weight.size());
    };
    entries_.push_back({target, take(), take()});
  }
}

void AdamW::Start() {
  for (const Entry& entry : entries_) {
    backend_.Zero(entry.first_moment);
    backend_.Zero(entry.second_moment);
  }
}

void AdamW::Update(double learning_rate, double scale, double norm) {
  ++updates_;
  if (settings_.max_grad_norm > 0) scale *= std::min(1.0, settings_.max_grad_norm / (norm + 1e-6));
  const uint64_t step_key = RandomBits(settings_.seed, updates_);
  for (size_t index = 0; index < entries_.size(); ++index) {
    const Entry& entry = entries_[index];
    if (entry.target.weight.size() == 0) continue;
    backend_.AdamW({
        .weight = entry.target.weight,
        .gradient = entry.target.gradient,
        .first_moment = entry.first_moment,
        .second_moment = entry.second_moment,
        .gradient_scale = static_cast<float>(scale),
        .learning_rate = static_cast<float>(learning_rate),
        .first_rate = static_cast<float>(1 - settings_.beta1),
        .second_rate = static_cast<float>(1 - settings_.beta2),
        .first_correction = static_cast<float>(1 / (1 - std::pow(settings_.beta1, updates_))),
        .second_correction = static_cast<float>(1 / (1 - std::pow(settings_.beta2, updates_))),
        .epsilon = static_cast<float>(settings_.epsilon),
        .weight_decay = entry.target.is_vector ? 0 : static_cast<float>(settings_.weight_decay),
        .rounding_key = KeyFrom(RandomBits(step_key, index), entry.target.offset),
    });
  }
}

}  // namespace octet
