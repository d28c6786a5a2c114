#pragma once

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace octet {

// Blames the input, with `parts` joined as the message.
template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace octet
