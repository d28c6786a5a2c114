#pragma once

#include <vector>

#include "kernels/device/arena.h"
#include "kernels/device/backend.h"
#include "worker/offload/arenas.h"
#include "worker/offload/offload_pipeline.h"

namespace octet {

struct AdamWSettings {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  // 0: no clipping.
  double max_grad_norm = 0;
  // Keys the stochastic rounding.
  uint64_t seed = 0;
};

// The format of the second moment beside a first one of this format.
constexpr DType SecondMomentFormat(DType first) {
  if (SizeOf(first) > 1) return first;
  return first == DType::kE4M3 ? DType::kF16 : DType::kFourth8;
}

// AdamW with clipping, as PyTorch's.
class AdamW {
 public:
  struct Target {
    // This rank's values of a parameter, if any, and the position of the first in the whole.
    Tensor weight;
    Tensor gradient;
    int64_t offset = 0;
    // It is small, and its moments are FP32 and on the device.
    bool is_replicated = false;
    // Norm weights and biases do not.
    bool decays = true;
    // Of the FP8 cast that follows an update, if the update is to measure the weights for it.
    Fp8Scale* scale = nullptr;
  };

  // `moments` is as in Precision. Those of matrices rest on the host if `offloaded`.
  AdamW(Backend& backend, Timeline& timeline, Arenas& arenas, const std::vector<Target>& targets,
        DType moments, bool offloaded, const AdamWSettings& settings);

  // Once, before the first update.
  void Start();
  // The gradient is the stored one times `scale`, and then has the norm `norm`.
  void Update(double learning_rate, double scale, double norm);

  // By the index of the target.
  Tensor first_moment(int index) const { return entries_[index].first_moment; }
  Tensor second_moment(int index) const { return entries_[index].second_moment; }
  int64_t updates() const { return updates_; }
  void set_updates(int64_t updates) { updates_ = updates; }

 private:
  struct Entry {
    Target target;
    Tensor first_moment;
    Tensor second_moment;
  };

  // A run of one target's values that is updated at once.
  struct Piece {
    size_t index = 0;
    int64_t begin = 0;
    int64_t count = 0;
  };

  static std::vector<Entry> TakeEntries(Arenas& arenas, const std::vector<Target>& targets,
                                        DType moments, bool offloaded);
  // Each target's first is its largest.
  std::vector<Piece> Pieces(bool firsts_only) const;
  std::vector<OffloadPipeline::Load> LoadsOf(const std::vector<Piece>& pieces) const;

  Backend& backend_;
  AdamWSettings settings_;
  std::vector<Entry> entries_;
  OffloadPipeline pipeline_;
  int64_t updates_ = 0;
};

}  // namespace octet
