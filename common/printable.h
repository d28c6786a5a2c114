#pragma once

#include <string>
#include <string_view>

namespace octet {

// Text that a protobuf string and a terminal can both take: each byte of invalid UTF-8, or of a
// control character other than tab and newline, is spelled `\xNN`.
std::string Printable(std::string_view text);

}  // namespace octet
