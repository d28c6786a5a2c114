#pragma once

#include <cstdint>
#include <string_view>

namespace octet {

// The built-in tokenizer, as `model.tokenizer` names it. Ids 0 to 255 are the bytes of the text.
inline constexpr std::string_view kBytesTokenizer = "bytes";
inline constexpr int32_t kBytesEos = 256;

}  // namespace octet
