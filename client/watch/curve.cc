#include "client/watch/curve.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/text.h"

namespace octet::client {
namespace {

constexpr size_t kMostSpans = 4096;
// The longest that "%.4g" gives for a loss.
constexpr int kLabelColumns = 9;

// A Braille character has two columns of four dots, each a bit of its offset from U+2800.
constexpr std::array<std::array<uint8_t, 4>, 2> kDots = {{{1, 2, 4, 64}, {8, 16, 32, 128}}};

std::string Glyph(uint8_t dots, const Style& style) {
  if (dots == 0) return " ";
  if (!style.unicode) return "*";
  return {'\xE2', static_cast<char>(0xA0 | dots >> 6), static_cast<char>(0x80 | (dots & 63))};
}

// A line through `values`, two to a character, as each character's dots.
std::vector<std::vector<uint8_t>> Trace(const std::vector<double>& values, double top,
                                        double bottom, int rows) {
  std::vector<std::vector<uint8_t>> cells(rows, std::vector<uint8_t>(values.size() / 2));
  const auto depth = [&](double value) {
    return std::lround((top > bottom ? (top - value) / (top - bottom) : 0.5) * (4 * rows - 1));
  };
  for (size_t x = 0; x < values.size(); ++x) {
    const int64_t here = depth(values[x]);
    const int64_t before = depth(values[x > 0 ? x - 1 : 0]);
    for (int64_t y = std::min(here, before + 1); y <= std::max(here, before - 1); ++y) {
      cells[y / 4][x / 2] |= kDots[x % 2][y % 4];
    }
  }
  return cells;
}

}  // namespace

void Curve::Span::Extend(const Span& later) {
  last = later.last;
  sum += later.sum;
  count += later.count;
}

void Curve::Add(int64_t step, double value) {
  while (!spans_.empty() && spans_.back().last >= step) spans_.pop_back();
  if (!std::isfinite(value)) return;
  const Span span{.first = step, .last = step, .sum = value, .count = 1};
  if (!spans_.empty() && spans_.back().count < steps_per_span_) return spans_.back().Extend(span);
  if (spans_.size() == kMostSpans) {
    for (size_t i = 0; i < kMostSpans / 2; ++i) {
      spans_[i] = spans_[2 * i];
      spans_[i].Extend(spans_[2 * i + 1]);
    }
    spans_.resize(kMostSpans / 2);
    steps_per_span_ *= 2;
  }
  spans_.push_back(span);
}

std::vector<double> Curve::Sample(int count) const {
  const int64_t start = spans_.front().first;
  const int64_t length = std::max<int64_t>(spans_.back().last - start, 1);
  std::vector<Span> bins(count);
  for (const Span& span : spans_) {
    bins[((span.first + span.last) / 2 - start) * (count - 1) / length].Extend(span);
  }
  std::vector<double> values(count);
  std::optional<int> known;
  for (int x = 0; x < count; ++x) {
    if (bins[x].count == 0) continue;
    const double value = bins[x].sum / bins[x].count;
    const int from = known.value_or(-1);
    const double earlier = known ? values[from] : value;
    // To the end, which leaves the last value there if no bin follows.
    for (int at = from + 1; at < count; ++at) {
      values[at] = at < x ? std::lerp(earlier, value, 1.0 * (at - from) / (x - from)) : value;
    }
    known = x;
  }
  return values;
}

std::vector<std::string> Curve::Draw(int columns, int rows, const Style& style) const {
  if (spans_.empty()) return {};
  const int width = columns - kLabelColumns - 2;
  const int height = rows - 2;
  const std::vector<double> values = Sample(2 * width);
  const auto [bottom, top] = std::ranges::minmax(values);

  std::vector<std::string> lines;
  const std::string margin(kLabelColumns + 1, ' ');
  for (const std::vector<uint8_t>& cells : Trace(values, top, bottom, height)) {
    const int row = std::ssize(lines);
    std::string axis = margin + style.Repeat(1, "│", "|");
    if (row == 0 || row == height - 1) {
      axis = absl::StrFormat("%*.4g %s", kLabelColumns, row == 0 ? top : bottom,
                             style.Repeat(1, "┤", "+"));
    }
    std::string trace;
    for (const uint8_t dots : cells) trace += Glyph(dots, style);
    lines.push_back(style.Paint(Style::kDim, axis) + style.Paint(Style::kCyan, trace));
  }
  const std::string first = "step " + FormatCount(spans_.front().first);
  const std::string last = FormatCount(spans_.back().last);
  const std::string gap(std::max<int64_t>(width + 1 - std::ssize(first + last), 1), ' ');
  lines.push_back(
      style.Paint(Style::kDim, margin + style.Repeat(1, "└", "+") + style.Repeat(width, "─", "-")));
  lines.push_back(style.Paint(Style::kDim, FitWidth(margin + first + gap + last, columns)));
  return lines;
}

}  // namespace octet::client
