#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace octet::jinja {

struct Token {
  // The symbols include `{{`, `}}`, `{%` and `%}`.
  enum class Kind { kText, kName, kString, kNumber, kSymbol, kEnd };
  Kind kind;
  std::string text;
  int line;
};

// Splits valid UTF-8 as Jinja does with `trim_blocks` and `lstrip_blocks`. The last token is kEnd.
std::vector<Token> Lex(std::string_view source);

}  // namespace octet::jinja
