#pragma once

#include <optional>
#include <string>

#include "worker/chat/jinja/value.h"

namespace octet::jinja {

// As Python's str().
Text ToText(const Value& value);

// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
};

Text ToJson(const Value& value, const JsonStyle& style);

}  // namespace octet::jinja
