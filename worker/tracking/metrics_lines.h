#pragma once

#include <cstdint>
#include <map>
#include <string_view>

// Finds the steps in a metrics.jsonl that may be damaged anywhere.
namespace octet::tracking {

inline constexpr int64_t kNoStep = -1;

int64_t StepOf(std::string_view line);

// Each step's line, without its newline, up to `last_step`. Damage to a step's number can give two
// lines the same one, and then their neighbours tell which is right.
std::map<int64_t, std::string_view> LinesByStep(std::string_view log, int64_t last_step);

}  // namespace octet::tracking
