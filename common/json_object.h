#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "common/status.h"

namespace octet {

// Parses a JSON object. A syntax error is refused with its line and column, and so is nesting deep
// enough to overflow the stack of whatever copies or prints the result.
absl::StatusOr<nlohmann::json> ParseJsonObject(std::string_view text);

// The same for a file, which the message names.
absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& file);

// A value as JSON, cut to a length that suits a message.
std::string Brief(const nlohmann::json& value);

}  // namespace octet
