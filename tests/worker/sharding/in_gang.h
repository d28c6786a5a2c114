#pragma once

#include "kernels/cpu/backend.h"
#include "tests/worker/engine/late_copies.h"
#include "tests/worker/sharding/ranks.h"
#include "worker/sharding/gang.h"

namespace octet::testing {

// Runs each rank of the grid on a thread and a CPU back end of its own, joined over Gloo.
inline void InGang(const Grid& grid, const std::function<void(Backend&, Gang&)>& run) {
  OnEachRank(grid.ranks(), [&](int rank, Store& store) {
    const std::unique_ptr<Backend> cpu = MakeCpuBackend(1);
    LateCopies backend(*cpu);
    const Membership way = {
        .store = &store, .address = "127.0.0.1", .timeout = std::chrono::seconds(120)};
    run(backend, *Gang::Join(backend, grid, rank, way).value());
  });
}

}  // namespace octet::testing
