#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/status.h"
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

// Offers each GPU `copies` times, as the ordinals from `copies` times its own, each with that share
// of its memory.
GpuOffer Multiply(const GpuOffer& offer, int copies);

// Offers only the GPUs with these ordinals, and refuses one that is not on offer.
absl::StatusOr<GpuOffer> Select(const GpuOffer& offer, const std::vector<int>& ordinals);

}  // namespace octet::worker
