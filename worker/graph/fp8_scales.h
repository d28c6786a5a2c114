#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "common/status.h"
#include "kernels/device/arena.h"
#include "kernels/device/backend.h"
#include "worker/graph/precision.h"

namespace octet {

// What a role's casts saw during a step.
struct Fp8Health {
  bool finite = true;
  double smallest_scale = 0;
  double saturation_ratio = 0;
  double underflow_ratio = 0;

  // In each respect.
  Fp8Health Worse(const Fp8Health& other) const;
};

// The scales of one role's tensors: weights, activations or gradients. A delayed scale fits the
// largest magnitude of the last steps. Until a tensor has shown one, it is measured as it is cast.
class Fp8Scales {
 public:
  // A measured scale is good only until the tensor's next cast, so each micro-batch that is between
  // forward and backward has a slot with records of its own.
  Fp8Scales(Backend& backend, Arena& arena, int count, DType format, const Fp8Recipe& recipe,
            int slots = 1);

  // `operand` with the scale of tensor `index`. One that is not FP8 comes back as it is.
  Operand Bind(int index, Operand operand, int slot = 0) const;

  // Waits for the step's casts, and returns this rank's record of each tensor, slot after slot.
  absl::StatusOr<std::vector<Fp8Scale>> Collect() const;
  // Goes back to what Collect returned, which forgets the casts since.
  void PutBack(std::span<const Fp8Scale> records);
  // Ends a step and sets the scales of the next, from the records of all ranks end to end. A tensor
  // that was not cast, as those of frozen layers, stays as it was.
  Fp8Health Advance(std::span<const Fp8Scale> records);
  // Puts back the state that the last Advance left, or the first state.
  void Restore();

  const std::vector<std::vector<float>>& history() const { return history_; }
  // Continues from another run's history. One of other tensors is ignored.
  void SetHistory(const std::vector<std::vector<float>>& history);

 private:
  float LargestOfHistory(int index) const;
  bool IsMeasured(int index) const { return !recipe_.delayed || LargestOfHistory(index) == 0; }

  Backend& backend_;
  Fp8Recipe recipe_;
  // What the largest magnitude is mapped to.
  float target_;
  int slots_;
  Fp8Scale* device_;
  std::vector<Fp8Scale> host_;
  // For each tensor, the amax of its last steps, oldest first.
  std::vector<std::vector<float>> history_;
  // For each tensor that has ever been cast, the scale and the amax of its last step.
  std::map<int, std::pair<float, float>> last_casts_;
};

}  // namespace octet
