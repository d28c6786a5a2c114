#include "client/watch/style.h"

#include <unistd.h>

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace octet::client {
namespace {

// The first of these variables that is not empty.
std::string FirstOf(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

}  // namespace

Style Style::FromEnvironment() {
  const std::string locale = absl::AsciiStrToLower(FirstOf({"LC_ALL", "LC_CTYPE", "LANG"}));
  return {.unicode = absl::StrContains(locale, "utf-8") || absl::StrContains(locale, "utf8"),
          .color = FirstOf({"NO_COLOR"}).empty()};
}

Style Style::OfStandardOutput() {
  Style style = FromEnvironment();
  style.color &= isatty(STDOUT_FILENO) == 1;
  return style;
}

std::string Style::Paint(Ink ink, std::string_view text) const {
  if (!color || text.empty()) return std::string(text);
  return absl::StrCat("\x1b[", static_cast<int>(ink), "m", std::string(text), "\x1b[0m");
}

std::string Style::Repeat(int count, std::string_view glyph, std::string_view ascii) const {
  std::string text;
  for (int i = 0; i < count; ++i) text += unicode ? glyph : ascii;
  return text;
}

}  // namespace octet::client
