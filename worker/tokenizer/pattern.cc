#include "worker/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "worker/tokenizer/unicode.h"

namespace octet {
namespace {

std::string Describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// PCRE2's `\s` takes in U+180E. Unicode's, which `tokenizers` follows, does not.
std::string WithUnicodeSpaces(std::string_view expression) {
  const std::string spaces = R"(\t-\r\x{85}\p{Z})";
  std::string result;
  bool in_class = false;
  for (size_t i = 0; i < expression.size(); ++i) {
    if (expression[i] != '\\') {
      if (expression[i] == '[' || expression[i] == ']') in_class = expression[i] == '[';
      result += expression[i];
      continue;
    }
    const std::string_view escape = expression.substr(i++, 2);
    if (escape == R"(\s)") {
      result += in_class ? spaces : "[" + spaces + "]";
    } else if (escape == R"(\S)") {
      result += in_class ? R"(\S\x{180E})" : "[^" + spaces + "]";
    } else {
      result += escape;
    }
  }
  return result;
}

}  // namespace

absl::StatusOr<Pattern> Pattern::Compile(std::string_view expression) {
  const std::string source = WithUnicodeSpaces(expression);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) {
    return absl::InvalidArgumentError("the pattern `" + std::string(expression) +
                                      "` cannot be compiled: " + Describe(error));
  }
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  // Where executable memory is forbidden, the interpreter finds the same matches.
  pattern.jit_ = pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0;
  return pattern;
}

absl::Status Pattern::ForEachMatch(std::string_view text,
                                   absl::FunctionRef<absl::Status(size_t, size_t)> visit) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  // Stepping back over a run of spaces costs one unit each, which the default limit would refuse
  // in a long text. Runaway backtracking still meets this one.
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(context.get(), std::min<size_t>(10'000'000 + 8 * text.size(), UINT32_MAX));
  const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match.get());
  const auto find = jit_ ? pcre2_jit_match : pcre2_match;
  for (size_t at = 0; at < text.size();) {
    const int result = find(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                            PCRE2_NO_UTF_CHECK, match.get(), context.get());
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) {
      return absl::InvalidArgumentError("the tokenizer's pattern fails on this text (" +
                                        Describe(result) + "); split or remove the document");
    }
    OCTET_RETURN_IF_ERROR(visit(span[0], span[1]));
    at = span[1];
    if (span[0] == at && at < text.size()) at += CharacterLength(text, at);
  }
  return absl::OkStatus();
}

}  // namespace octet
