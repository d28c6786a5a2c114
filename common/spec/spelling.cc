#include "common/spec/spelling.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/spec/fields.h"

namespace octet {
namespace {

template <typename Number>
std::optional<Number> ParseAll(std::string text) {
  std::erase(text, '_');
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

// Levenshtein's distance.
size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::optional<bool> ParseBool(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

std::optional<double> ParseReal(const std::string& text) {
  const std::optional<double> value = ParseAll<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<int64_t> ParseWhole(const std::string& text) {
  if (const std::optional<int64_t> exact = ParseAll<int64_t>(text)) return exact;
  // Past 2^53 a double no longer holds every whole number.
  const std::optional<double> real = ParseReal(text);
  if (!real || std::abs(*real) > 0x1p53 || *real != std::trunc(*real)) return std::nullopt;
  return static_cast<int64_t>(*real);
}

std::string AdviceOnKey(const std::string& section, const std::string& key) {
  const std::string written = absl::AsciiStrToLower(key.substr(0, 100));
  std::vector<std::string> neighbours;
  std::string nearest;
  // Twice the edits, and one more for a key of another section, so that a neighbour wins a tie.
  size_t least_cost = 2 * std::max<size_t>(written.size() / 3, 2) + 1;
  for (const std::string& name : FieldNames()) {
    const std::string leaf = name.substr(name.rfind('.') + 1);
    const bool is_neighbour = name == section + leaf;
    if (is_neighbour) neighbours.push_back(leaf);
    if (name == section + key) return absl::StrCat("write ", leaf, " inside its section");
    const size_t edits = EditDistance(written, leaf);
    const size_t cost = 2 * edits + (is_neighbour ? 0 : 1);
    if (cost < least_cost && edits < written.size()) {
      least_cost = cost;
      nearest = name;
    }
  }
  if (!nearest.empty()) return absl::StrCat("did you mean ", nearest, "?");
  return absl::StrCat("the keys here are ", absl::StrJoin(neighbours, ", "));
}

}  // namespace octet
