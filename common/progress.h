#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace octet {

// Told how far a long piece of work has come. `total` is 0 when unknown, and `unit` names what is
// counted. It may be called often, but by one thread at a time.
using ProgressFn = std::function<void(const std::string& activity, int64_t done, int64_t total,
                                      const std::string& unit)>;

}  // namespace octet
