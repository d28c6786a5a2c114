#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace octet {

// The bytes in a size such as "12GiB", "1.5 TB" or "800mb". A unit is required, since a bare number
// is as likely meant in GiB as in bytes.
std::optional<int64_t> ParseSize(std::string_view text);

// The bits a second in a rate such as "100Gbit" or "800 Mbit/s". It too needs its unit.
std::optional<double> ParseBitRate(std::string_view text);

}  // namespace octet
