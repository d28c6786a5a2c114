#pragma once

#include <array>

#include "kernels/ops/copy_columns.h"
#include "kernels/ops/op.h"

namespace octet::ops {

// Matrices side by side. The last may be absent.
using Columns = std::array<Tensor, 3>;

struct Split {
  Tensor joint;
  Columns parts;

  static bool is_cheap() { return true; }
  static const char* name() { return "split"; }
  void Operands(OperandVisitor& visitor) {
    visitor.Read(joint);
    for (Tensor& part : parts) visitor.Write(part);
  }
  void RunOn(Backend& backend) const {
    int64_t first = 0;
    for (size_t i = 0; i < parts.size() && parts[i]; first += parts[i++].cols)
      backend.Run(CopyColumns{joint, first, {parts[i]}, 0, parts[i].cols});
  }
  void Backward(Tape& tape) const;
};

struct Concat {
  Columns parts;
  Tensor joint;

  static bool is_cheap() { return true; }
  static const char* name() { return "concat"; }
  void Operands(OperandVisitor& visitor) {
    for (Tensor& part : parts) visitor.Read(part);
    visitor.Write(joint);
  }
  void RunOn(Backend& backend) const {
    int64_t first = 0;
    for (size_t i = 0; i < parts.size() && parts[i]; first += parts[i++].cols)
      backend.Run(CopyColumns{parts[i], 0, {joint}, first, parts[i].cols});
  }
  void Backward(Tape& tape) const {
    Split split = {tape.GradientOf(joint)};
    for (size_t i = 0; i < parts.size() && parts[i]; ++i) split.parts[i] = tape.Fresh(parts[i]);
    tape.Add(split);
  }
};

inline void Split::Backward(Tape& tape) const {
  Concat concat;
  for (size_t i = 0; i < parts.size() && parts[i]; ++i) concat.parts[i] = tape.GradientOf(parts[i]);
  concat.joint = tape.Fresh(joint);
  tape.Add(concat);
}

}  // namespace octet::ops
