#pragma once

namespace octet {

// The release that this program belongs to, such as "1.2.3".
const char* Version();

}  // namespace octet
