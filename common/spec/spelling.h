#pragma once

#include <cstdint>
#include <optional>
#include <string>

// How people write a spec's values and misspell its keys.

namespace octet {

// true, yes or on and their opposites, in any case.
std::optional<bool> ParseBool(const std::string& text);

// A finite decimal number: 0.000001, 1e-6 or 1_000.5.
std::optional<double> ParseReal(const std::string& text);

// A number with no fraction that fits 64 bits: 200000000, 200_000_000 or 2e8.
std::optional<int64_t> ParseWhole(const std::string& text);

// What to tell someone who wrote the unknown `key` in `section`, which is "" or ends with a dot.
std::string AdviceOnKey(const std::string& section, const std::string& key);

}  // namespace octet
