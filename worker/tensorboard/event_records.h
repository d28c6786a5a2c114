#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

// TensorBoard's file format: `Event` messages, each framed with its length and two checksums.
// Times are in seconds since the Unix epoch.

namespace octet::tensorboard {

using Scalars = std::vector<std::pair<std::string, double>>;

// Starts a file. A reader that has followed earlier files forgets their steps.
std::string OpeningRecords(double time);

std::string ScalarsRecord(double time, int64_t step, const Scalars& scalars);

}  // namespace octet::tensorboard
