#include "worker/tokenizer/stretch.h"

#include <algorithm>

namespace octet {
namespace {

std::span<const Stretch> Touching(std::span<const Stretch> stretches, size_t begin, size_t end) {
  if (begin >= end) return {};
  const auto first = std::ranges::upper_bound(stretches, begin, {}, &Stretch::end);
  const auto last = std::ranges::lower_bound(stretches, end, {}, &Stretch::end);
  return {first, last == stretches.end() ? last : last + 1};
}

}  // namespace

std::vector<Stretch> SliceStretches(std::span<const Stretch> stretches, size_t begin, size_t end) {
  std::vector<Stretch> slice;
  for (Stretch stretch : Touching(stretches, begin, end)) {
    stretch.end = std::min(stretch.end, end) - begin;
    slice.push_back(stretch);
  }
  return slice;
}

bool AnyStretch(std::span<const Stretch> stretches, size_t begin, size_t end, bool Stretch::*flag) {
  return std::ranges::any_of(Touching(stretches, begin, end), flag);
}

}  // namespace octet
