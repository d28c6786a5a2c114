#include "worker/optimizers/adamw.h"

#include <algorithm>
#include <cmath>

#include "kernels/ops/fill.h"
#include "kernels/ops/optimizer.h"

namespace octet {

namespace {

// Enough for the link's full speed, and little memory on the device.
constexpr int64_t kOffloadedPieceValues = 4 << 20;

}  // namespace

AdamW::AdamW(Backend& backend, Timeline& timeline, Arenas& arenas,
             const std::vector<Target>& targets, DType moments, bool offloaded,
             const AdamWSettings& settings)
    : backend_(backend),
      settings_(settings),
      entries_(TakeEntries(arenas, targets, moments, offloaded)),
      pipeline_(backend, timeline, arenas.Labelled(kBuffersPart).device,
                LoadsOf(Pieces(/*firsts_only=*/true))) {}

std::vector<AdamW::Entry> AdamW::TakeEntries(Arenas& arenas, const std::vector<Target>& targets,
                                             DType moments, bool offloaded) {
  Arena& arena = arenas.Labelled(kMomentsPart).On(offloaded);
  std::vector<Entry> entries;
  for (const Target& target : targets) {
    const int64_t size = target.weight.size();
    if (target.is_replicated) {
      entries.push_back({target, arenas.device.Take(DType::kF32, 1, size),
                         arenas.device.Take(DType::kF32, 1, size)});
    } else if (SizeOf(moments) > 1) {
      entries.push_back({target, arena.Take(moments, 1, size), arena.Take(moments, 1, size)});
    } else {
      const DType second = SecondMomentFormat(moments);
      entries.push_back({target, arena.TakeScaled(moments, size), arena.TakeScaled(second, size)});
    }
  }
  return entries;
}

std::vector<AdamW::Piece> AdamW::Pieces(bool firsts_only) const {
  std::vector<Piece> pieces;
  for (size_t index = 0; index < entries_.size(); ++index) {
    const auto& [target, first, second] = entries_[index];
    const int64_t size = target.weight.size();
    const bool travels = target.weight.on_host || target.gradient.on_host || first.on_host;
    const int64_t most = travels ? kOffloadedPieceValues : size;
    for (int64_t begin = 0; begin < size; begin += firsts_only ? size : most)
      pieces.push_back({index, begin, std::min(most, size - begin)});
  }
  return pieces;
}

std::vector<OffloadPipeline::Load> AdamW::LoadsOf(const std::vector<Piece>& pieces) const {
  std::vector<OffloadPipeline::Load> loads;
  for (const auto& [index, begin, count] : pieces) {
    const auto& [target, first, second] = entries_[index];
    loads.push_back({{target.weight.Values(begin, count)},
                     {.tensor = target.gradient.Values(begin, count), .written = false},
                     {first.Values(begin, count)},
                     {second.Values(begin, count)}});
  }
  return loads;
}

void AdamW::Start() {
  for (const Entry& entry : entries_) {
    for (const Tensor& moment : {entry.first_moment, entry.second_moment}) {
      if (moment.size() == 0) continue;
      backend_.Run(ops::Zero{moment});
      if (moment.scales != nullptr) backend_.Run(ops::Zero{moment.Scales()});
    }
  }
}

void AdamW::Update(double learning_rate, double scale, double norm) {
  ++updates_;
  if (settings_.max_grad_norm > 0) scale *= std::min(1.0, settings_.max_grad_norm / (norm + 1e-6));
  const uint64_t step_key = RandomBits(settings_.seed, updates_);
  const std::vector<Piece> pieces = Pieces(/*firsts_only=*/false);
  pipeline_.Start(LoadsOf(pieces));
  for (const Piece& piece : pieces) {
    const Entry& entry = entries_[piece.index];
    const std::vector<Tensor> near = pipeline_.Take();
    backend_.Run(ops::AdamW{
        .weight = near[0],
        .gradient = near[1],
        .first_moment = near[2],
        .second_moment = near[3],
        .gradient_scale = static_cast<float>(scale),
        .learning_rate = static_cast<float>(learning_rate),
        .first_rate = static_cast<float>(1 - settings_.beta1),
        .second_rate = static_cast<float>(1 - settings_.beta2),
        .first_correction = static_cast<float>(1 / (1 - std::pow(settings_.beta1, updates_))),
        .second_correction = static_cast<float>(1 / (1 - std::pow(settings_.beta2, updates_))),
        .epsilon = static_cast<float>(settings_.epsilon),
        .weight_decay = entry.target.decays ? static_cast<float>(settings_.weight_decay) : 0,
        .rounding_key =
            KeyFrom(RandomBits(step_key, piece.index), entry.target.offset + piece.begin),
        .scale = entry.target.scale,
    });
    pipeline_.Release();
  }
  pipeline_.Finish();
}

}  // namespace octet
