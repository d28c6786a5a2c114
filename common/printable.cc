#include "common/printable.h"

#include <utf8proc.h>

#include "absl/strings/str_format.h"

namespace octet {

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    int32_t code = 0;
    const ssize_t length = utf8proc_iterate(bytes, std::ssize(text), &code);
    const bool keep = length > 0 && (code == '\t' || code == '\n' ||
                                     utf8proc_category(code) != UTF8PROC_CATEGORY_CC);
    if (keep) {
      result.append(text.data(), length);
    } else {
      absl::StrAppendFormat(&result, "\\x%02x", bytes[0]);
    }
    text.remove_prefix(keep ? length : 1);
  }
  return result;
}

}  // namespace octet
