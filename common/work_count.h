#pragma once

#include <atomic>
#include <cstdint>

namespace octet {

// Rises whenever this process gets some work done, which tells a slow rank from a hung one.
inline std::atomic<int64_t> work_count = 0;

inline void NoteWork() { work_count.fetch_add(1, std::memory_order_relaxed); }

}  // namespace octet
