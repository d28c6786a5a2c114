#include "common/spec/size.h"

#include <array>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace octet {

std::optional<int64_t> ParseSize(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 9> kUnits = {{{"kib", 0x1p10},
                                                                          {"mib", 0x1p20},
                                                                          {"gib", 0x1p30},
                                                                          {"tib", 0x1p40},
                                                                          {"kb", 1e3},
                                                                          {"mb", 1e6},
                                                                          {"gb", 1e9},
                                                                          {"tb", 1e12},
                                                                          {"b", 1}}};
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(std::string(text)));
  for (const auto& [unit, bytes] : kUnits) {
    double count = 0;
    if (!lower.ends_with(unit)) continue;
    if (!absl::SimpleAtod(lower.substr(0, lower.size() - unit.size()), &count)) break;
    if (count * bytes >= 1 && count * bytes <= 0x1p60) return static_cast<int64_t>(count * bytes);
    break;
  }
  return std::nullopt;
}

}  // namespace octet
