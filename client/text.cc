#include "client/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/printable.h"

namespace octet::client {
namespace {

struct Character {
  std::string_view bytes;
  // Negative for a byte that is not UTF-8.
  utf8proc_int32_t point = -1;

  int width() const { return point < 0 ? 1 : utf8proc_charwidth(point); }
};

Character TakeCharacter(std::string_view& text) {
  Character character;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &character.point);
  character.bytes = text.substr(0, std::max<utf8proc_ssize_t>(length, 1));
  text.remove_prefix(character.bytes.size());
  return character;
}

int Width(std::string_view text) {
  int width = 0;
  while (!text.empty()) width += TakeCharacter(text).width();
  return width;
}

}  // namespace

std::string PlainText(std::string_view text) {
  return absl::StrReplaceAll(Printable(text), {{"\n", " "}, {"\t", " "}});
}

std::string FitWidth(std::string_view text, int columns) {
  std::string fitted;
  while (!text.empty()) {
    const Character character = TakeCharacter(text);
    columns -= character.width();
    if (columns < 0) break;
    fitted += character.bytes;
  }
  return fitted;
}

std::string FormatTable(const std::vector<Row>& rows) {
  std::vector<int> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], Width(PlainText(row[i])));
  }
  std::string table;
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = PlainText(row[i]);
      line.append(cell).append(widths[i] - Width(cell) + 2, ' ');
    }
    absl::StripTrailingAsciiWhitespace(&line);
    table.append(line).append("\n");
  }
  return table;
}

std::string FormatCount(int64_t count) {
  std::string text = std::to_string(count);
  for (auto at = std::ssize(text) - 3; at > (count < 0 ? 1 : 0); at -= 3) text.insert(at, ",");
  return text;
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrFormat("%d B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (amount < 1024) return absl::StrFormat("%.1f %s", amount, unit);
    amount /= 1024;
  }
  return absl::StrFormat("%.1f TiB", amount);
}

std::string FormatDuration(double seconds) {
  const int64_t whole = std::llround(std::fmin(std::fmax(seconds, 0), 1e15));
  if (whole < 60) return absl::StrFormat("%ds", whole);
  if (whole < 3600) return absl::StrFormat("%dm%02ds", whole / 60, whole % 60);
  if (whole < 86400) return absl::StrFormat("%dh%02dm", whole / 3600, whole / 60 % 60);
  return absl::StrFormat("%dd%02dh", whole / 86400, whole / 3600 % 24);
}

}  // namespace octet::client
