#include "common/spec/size.h"

#include <initializer_list>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace octet {
namespace {

// The first unit that the text ends in counts.
std::optional<double> ParseAmount(
    std::string_view text, std::initializer_list<std::pair<std::string_view, double>> units) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(std::string(text)));
  for (const auto& [unit, factor] : units) {
    double count = 0;
    if (!lower.ends_with(unit)) continue;
    if (!absl::SimpleAtod(lower.substr(0, lower.size() - unit.size()), &count)) break;
    if (count * factor >= 1 && count * factor <= 0x1p60) return count * factor;
    break;
  }
  return std::nullopt;
}

}  // namespace

std::optional<int64_t> ParseSize(std::string_view text) {
  return ParseAmount(text, {{"kib", 0x1p10},
                            {"mib", 0x1p20},
                            {"gib", 0x1p30},
                            {"tib", 0x1p40},
                            {"kb", 1e3},
                            {"mb", 1e6},
                            {"gb", 1e9},
                            {"tb", 1e12},
                            {"b", 1}});
}

std::optional<double> ParseBitRate(std::string_view text) {
  if (text.ends_with("/s")) text.remove_suffix(2);
  return ParseAmount(text, {{"kbit", 1e3},
                            {"mbit", 1e6},
                            {"gbit", 1e9},
                            {"tbit", 1e12},
                            {"kbps", 1e3},
                            {"mbps", 1e6},
                            {"gbps", 1e9},
                            {"tbps", 1e12}});
}

}  // namespace octet
