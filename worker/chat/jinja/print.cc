#include "worker/chat/jinja/print.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "worker/chat/jinja/limits.h"
#include "worker/tokenizer/unicode.h"

namespace octet::jinja {
namespace {

using Kind = Value::Kind;

std::string FloatText(double number) {
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 64> buffer{};
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), number, format).ptr);
  if (fixed && text.find('.') == std::string::npos) text += ".0";
  return text;
}

// `escape` gives a character's spelling, or nothing if it stands for itself.
template <typename Escape>
void Quote(const Text& text, std::string_view quote, const Escape& escape, Text& out) {
  Budget::Spend(4 * text.size());
  out.Append(quote);
  size_t at = 0;
  for (const Text::Run& run : text.runs()) {
    std::string spelled;
    for (; at < run.end; at += CharacterLength(text.bytes(), at)) {
      const char32_t character = CharacterAt(text.bytes(), at);
      if (character == '\\' || character == static_cast<char32_t>(quote[0])) spelled += '\\';
      if (character == '\n' || character == '\r' || character == '\t') {
        spelled += character == '\n' ? "\\n" : character == '\r' ? "\\r" : "\\t";
      } else if (const std::string escaped = escape(character); !escaped.empty()) {
        spelled += escaped;
      } else {
        AppendUtf8(character, spelled);
      }
    }
    out.Append(spelled, run.origin);
  }
  out.Append(quote);
}

std::string PythonEscape(uint32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  const bool printable = category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS;
  if (printable || character == ' ') return "";
  if (character < 0x100) return absl::StrFormat("\\x%02x", character);
  if (character < 0x10000) return absl::StrFormat("\\u%04x", character);
  return absl::StrFormat("\\U%08x", character);
}

std::string JsonEscape(uint32_t character, bool ensure_ascii) {
  if (character == '\b') return "\\b";
  if (character == '\f') return "\\f";
  if (character >= ' ' && (character < 0x7f || !ensure_ascii)) return "";
  if (character < 0x10000) return absl::StrFormat("\\u%04x", character);
  character -= 0x10000;
  return absl::StrFormat("\\u%04x\\u%04x", 0xd800 + (character >> 10),
                         0xdc00 + (character & 0x3ff));
}

void AppendRepr(const Value& value, Text& out) {
  Budget::Spend(kStepCost);
  if (value.is_string()) {
    const std::string_view bytes = value.text().bytes();
    const bool double_quotes =
        bytes.find('\'') != std::string::npos && bytes.find('"') == std::string::npos;
    Quote(value.text(), double_quotes ? "\"" : "'", PythonEscape, out);
  } else if (value.is_list() || value.is_dict()) {
    const std::string_view brackets = value.is_dict() ? "{}" : value.is(Kind::kList) ? "[]" : "()";
    out.Append(brackets.substr(0, 1));
    for (size_t i = 0; i < value.items().size(); ++i) {
      if (i > 0) out.Append(", ");
      if (value.is_dict()) {
        AppendRepr(value.keys()[i], out);
        out.Append(": ");
      }
      AppendRepr(value.items()[i], out);
    }
    if (value.is(Kind::kTuple) && value.items().size() == 1) out.Append(",");
    out.Append(brackets.substr(1));
  } else if (value.is_absent()) {
    out.Append(value.is(Kind::kNone) ? "None" : "Undefined");
  } else if (value.is(Kind::kBool)) {
    out.Append(value.is_true() ? "True" : "False");
  } else if (value.is_number()) {
    out.Append(value.is_integer() ? std::to_string(value.integer()) : FloatText(value.number()));
  } else {
    Fail("printing ", value.Describe(), " is not supported");
  }
}

void AppendJson(const Value& value, const JsonStyle& style, int level, Text& out);

void AppendJsonItems(const Value& value, const JsonStyle& style, int level, Text& out) {
  const auto break_line = [&](int indents) {
    if (!style.indent || value.items().empty()) return;
    Budget::Spend(indents);
    out.Append("\n");
    for (int i = 0; i < indents; ++i) out.Append(*style.indent);
  };
  std::vector<size_t> order(value.items().size());
  std::iota(order.begin(), order.end(), 0);
  if (value.is_dict() && style.sort_keys) {
    std::ranges::stable_sort(
        order, [&](size_t a, size_t b) { return Less(value.keys()[a], value.keys()[b]); });
  }
  for (const size_t i : order) {
    if (i != order.front()) out.Append(style.item_separator);
    break_line(level + 1);
    if (value.is_dict()) {
      const Value& key = value.keys()[i];
      AppendJson(key.is_string() ? key : Value::String(ToJson(key, {})), style, level, out);
      out.Append(style.key_separator);
    }
    AppendJson(value.items()[i], style, level + 1, out);
  }
  break_line(level);
}

void AppendJson(const Value& value, const JsonStyle& style, int level, Text& out) {
  Budget::Spend(kStepCost);
  if (value.is_string()) {
    const auto escape = [&](char32_t c) { return JsonEscape(c, style.ensure_ascii); };
    Quote(value.text(), "\"", escape, out);
  } else if (value.is_list() || value.is_dict()) {
    out.Append(value.is_dict() ? "{" : "[");
    AppendJsonItems(value, style, level, out);
    out.Append(value.is_dict() ? "}" : "]");
  } else if (value.is(Kind::kNone)) {
    out.Append("null");
  } else if (value.is(Kind::kBool)) {
    out.Append(value.is_true() ? "true" : "false");
  } else if (value.is_number()) {
    AppendRepr(value, out);
  } else {
    Fail("`tojson` cannot take ", value.Describe());
  }
}

}  // namespace

Text ToText(const Value& value) {
  Text text;
  if (value.is_string()) {
    text.Append(value.text());
  } else if (!value.is(Kind::kUndefined)) {
    AppendRepr(value, text);
  }
  return text;
}

Text ToJson(const Value& value, const JsonStyle& style) {
  Text text;
  AppendJson(value, style, 0, text);
  return text;
}

}  // namespace octet::jinja
