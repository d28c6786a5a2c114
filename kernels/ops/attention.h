#pragma once

#include "kernels/ops/op.h"

namespace octet::ops {

// Three matrices, because cuDNN needs each gradient laid out as its input, and sizes its own
// workspaces by their widths.
struct Qkv {
  Tensor query;
  Tensor key;
  Tensor value;
};

struct AttentionSettings {
  AttentionShape shape;
  // How many tokens a token attends to, itself included. 0: all before it.
  int window = 0;
  // Multiplies the scores.
  float scale = 1;
  // Each token attends to its whole sample, and there is no window.
  bool bidirectional = false;

  auto operator<=>(const AttentionSettings&) const = default;
};

// Attention inside each sample. It writes zeros to the padding rows of `out`.
struct Attention {
  AttentionSettings settings;
  Packing packing;
  Qkv qkv;
  Tensor out;
  // For each row and head, in the back end's own order unless `sums_by_row`.
  Tensor log_sum_exp;
  bool sums_by_row = false;

  static const char* name() { return "attention"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Batch(packing);
    visitor.Read(qkv.query, qkv.key, qkv.value);
    visitor.Write(log_sum_exp, out);
  }
  Cost cost() const {
    // It is counted for each pair of a token and an earlier one.
    const double flops = (settings.bidirectional ? 8.0 : 4.0) * settings.shape.query_width();
    return {.attention_flops = flops, .window = settings.window};
  }
  void Limit(OpLimits& limits) const { limits.AllowAttention(settings.shape); }
  void Backward(Tape& tape) const;
};

// Leaves the padding rows of `d_qkv` undefined.
struct AttentionBackward {
  Attention forward;
  Tensor d_out;
  Qkv d_qkv;

  static const char* name() { return "attention backward"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Batch(forward.packing);
    visitor.Read(d_out, forward.qkv.query, forward.qkv.key, forward.qkv.value, forward.out,
                 forward.log_sum_exp);
    visitor.Write(d_qkv.query, d_qkv.key, d_qkv.value);
  }
  Cost cost() const {
    return {.attention_flops = 2 * forward.cost().attention_flops,
            .window = forward.settings.window};
  }
};

inline void Attention::Backward(Tape& tape) const {
  tape.Add(AttentionBackward{*this,
                             tape.GradientOf(out),
                             {tape.Fresh(qkv.query), tape.Fresh(qkv.key), tape.Fresh(qkv.value)}});
}

}  // namespace octet::ops
