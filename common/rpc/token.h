#pragma once

#include <string>

#include "common/status.h"

namespace octet::rpc {

inline constexpr char kTokenVariable[] = "OCTET_TOKEN";
// A call carries its token as `authorization: Bearer TOKEN`.
inline constexpr char kTokenHeader[] = "authorization";
inline constexpr char kTokenPrefix[] = "Bearer ";

// `text` without the white space around it. A refusal names `source` and never shows the text.
absl::StatusOr<std::string> ParseToken(absl::string_view text, absl::string_view source);

absl::StatusOr<std::string> ReadToken(const std::string& path);

// Takes the same time wherever the two differ.
bool IsSameToken(absl::string_view given, absl::string_view expected);

}  // namespace octet::rpc
