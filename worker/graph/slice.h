#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace octet {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  // What it has in common with another. That may be nothing.
  Range Within(const Range& other) const;
  bool operator==(const Range&) const = default;
};

// In rising order. Whoever holds these rows or columns has them side by side.
using Ranges = std::vector<Range>;

int64_t CountOf(const Ranges& ranges);
// How many of them lie before `position`.
int64_t CountBefore(const Ranges& ranges, int64_t position);

// The rows and columns of a matrix that one rank holds, as a matrix of their own.
struct Slice {
  static Slice Whole(int64_t height, int64_t width) {
    return {{{0, height}}, {{0, width}}, width, height};
  }

  int64_t width() const { return CountOf(cols); }
  // Without the padding.
  int64_t size() const { return CountOf(rows) * width(); }
  // How many of its values lie before this position in the whole matrix.
  int64_t ValuesBefore(int64_t position) const;

  // Visits its values from `begin` to before `end`, in runs that are unbroken in the whole matrix.
  using RunFn = std::function<void(int64_t own_position, int64_t whole_position, int64_t count)>;
  void ForEachRun(int64_t begin, int64_t end, const RunFn& visit) const;

  bool operator==(const Slice&) const = default;

  Ranges rows;
  Ranges cols;
  int64_t whole_width = 0;
  // With the rows of zeros that pad a slice of the vocabulary.
  int64_t height = 0;
};

}  // namespace octet
