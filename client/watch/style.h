#pragma once

#include <string>
#include <string_view>

namespace octet::client {

// What a terminal can show.
struct Style {
  // The values are ANSI's codes.
  enum Ink { kBold = 1, kDim = 2, kRed = 31, kGreen, kYellow, kBlue, kMagenta, kCyan };

  // By the locale's variables and NO_COLOR.
  static Style FromEnvironment();
  // The same, with no colour unless standard output is a terminal.
  static Style OfStandardOutput();

  std::string Paint(Ink ink, std::string_view text) const;
  // `count` times the first glyph, or the second where there is only ASCII.
  std::string Repeat(int count, std::string_view glyph, std::string_view ascii) const;

  bool unicode = false;
  bool color = false;
};

}  // namespace octet::client
