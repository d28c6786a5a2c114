#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace octet {

// A text is described by a list of these, each starting where the one before it ends.
struct Stretch {
  size_t end;
  // The name of a special token is plain text here.
  bool literal;
  bool marked;
};

struct MarkedTokens {
  std::vector<int32_t> ids;
  // For each id, whether the token holds a byte of a marked stretch.
  std::vector<bool> marks;
};

// The stretches of the bytes from `begin` to `end`, as those of a text of its own.
std::vector<Stretch> SliceStretches(std::span<const Stretch> stretches, size_t begin, size_t end);

// Whether any byte from `begin` to `end` is in a stretch that has `flag` set.
bool AnyStretch(std::span<const Stretch> stretches, size_t begin, size_t end, bool Stretch::*flag);

}  // namespace octet
