#include "common/rpc/token.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/files.h"

namespace octet::rpc {

absl::StatusOr<std::string> ParseToken(absl::string_view text, absl::string_view source) {
  constexpr size_t kMaxBytes = 1024;
  const absl::string_view token = absl::StripAsciiWhitespace(text);
  if (token.empty() || token.size() > kMaxBytes ||
      !std::all_of(token.begin(), token.end(), absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(
        absl::StrCat(source, ": a token is one word of 1 to ", kMaxBytes,
                     " ASCII characters; make one with `openssl rand -hex 32`"));
  }
  return std::string{token};
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  OCTET_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  return ParseToken(text, path);
}

bool IsSameToken(absl::string_view given, absl::string_view expected) {
  return given.size() == expected.size() &&
         CRYPTO_memcmp(given.data(), expected.data(), given.size()) == 0;
}

}  // namespace octet::rpc
