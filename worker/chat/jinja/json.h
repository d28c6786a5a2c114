#pragma once

#include <string_view>

#include "common/status.h"
#include "worker/chat/jinja/value.h"

namespace octet::jinja {

// As Python's json.loads: objects keep the order of their keys, which templates print.
absl::StatusOr<Value> ParseJson(std::string_view text);

}  // namespace octet::jinja
