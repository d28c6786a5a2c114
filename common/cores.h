#pragma once

#include <sched.h>

#include <thread>

namespace octet {

// How many cores this process may run on.
inline int UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace octet
