#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "octet/v1/rank.pb.h"

namespace octet::worker {

struct GpuOffer {
  // Those that can train.
  std::vector<v1::Gpu> gpus;
  // Why there are none, and what to do.
  std::string problem;
};

// Asks `octet-rank --probe`, so that a broken driver can crash or hang only that process.
GpuOffer FindGpus(const std::filesystem::path& rank_program);

}  // namespace octet::worker
