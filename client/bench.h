#pragma once

#include <string>

#include "octet/v1/task.pb.h"

namespace octet::client {

// The BF16 run and the FP8 run side by side, and a sentence on which to use.
std::string RenderBench(const v1::Bench& bench);

}  // namespace octet::client
