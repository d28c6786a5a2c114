#pragma once

#include <stop_token>

namespace octet::client {

// From now on Ctrl-C, SIGTERM or a hang-up requests a stop on the source that is returned, and a
// second one ends the program at once. Call it once, before any thread is started.
std::stop_source CatchInterrupts();

}  // namespace octet::client
