#pragma once

#include "kernels/ops/op.h"

namespace octet::ops {

struct CrossEntropy {
  // Columns from `vocab_size` on are padding.
  Tensor logits;
  int64_t vocab_size = 0;
  // A negative label gives its row no loss and no gradient.
  Tensor labels;
  Tensor losses;
  // Replaces the logits with the gradient of the summed losses.
  bool write_gradient = false;
  // Multiplies that gradient.
  float loss_scale = 1;
  // FP32, and optional. Multiplies each row's gradient, and not its loss.
  Tensor weights;
  // If present, these FP8 codes get the gradient in place of the logits, at the scale that they
  // have. Its record is left alone.
  Operand codes;

  static const char* name() { return "loss"; }
};

}  // namespace octet::ops
