#include "worker/graph/slice.h"

#include <algorithm>

namespace octet {
namespace {

// What is left of the range that holds the one at this place among them all.
Range From(const Ranges& ranges, int64_t place) {
  auto range = ranges.begin();
  for (; place >= range->count; ++range) place -= range->count;
  return {range->first + place, range->count - place};
}

}  // namespace

Range Range::Within(const Range& other) const {
  const int64_t begin = std::clamp(first, other.first, other.end());
  return {begin, std::clamp(end(), begin, other.end()) - begin};
}

int64_t CountOf(const Ranges& ranges) { return CountBefore(ranges, INT64_MAX); }

int64_t CountBefore(const Ranges& ranges, int64_t position) {
  int64_t count = 0;
  for (const Range& range : ranges) count += range.Within({0, position}).count;
  return count;
}

int64_t Slice::ValuesBefore(int64_t position) const {
  const int64_t row = position / whole_width;
  const int64_t earlier_rows = CountBefore(rows, row);
  const bool has_row = CountBefore(rows, row + 1) > earlier_rows;
  return earlier_rows * width() + (has_row ? CountBefore(cols, position % whole_width) : 0);
}

void Slice::ForEachRun(int64_t begin, int64_t end, const RunFn& visit) const {
  const int64_t own_width = width();
  for (end = std::min(end, size()); begin < end;) {
    const Range row = From(rows, begin / own_width);
    const Range col = From(cols, begin % own_width);
    const int64_t unbroken =
        own_width == whole_width ? row.count * whole_width - col.first : col.count;
    const int64_t count = std::min(unbroken, end - begin);
    visit(begin, row.first * whole_width + col.first, count);
    begin += count;
  }
}

}  // namespace octet
