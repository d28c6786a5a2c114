#pragma once

#include <optional>
#include <span>

#include "kernels/device/backend.h"
#include "worker/data/dataset.h"
#include "worker/distributed/device_mesh.h"
#include "worker/graph/graph.h"
#include "worker/models/config.h"
#include "worker/offload/offload_store.h"
#include "worker/planner/cards.h"

namespace octet {

namespace v1 {
class JobSpec;
}

// What the planner needs to know of the data.
struct Workload {
  const Dataset& dataset;
  // A typical step.
  std::span<const int64_t> samples;
  int64_t max_step_tokens = 0;
  // A preference pair counts as two samples here, and as one in the next.
  int64_t max_step_samples = 0;
  int longest_sample = 0;
};

// What it needs to know of a job's ranks.
struct Fleet {
  DeviceMesh mesh;
  // Of the rank that has least. Unset: the back end's.
  std::optional<int64_t> free_bytes;
  // Of the node that has least. Unset: this one's.
  std::optional<int64_t> host_free_bytes;
  // Of `memory.offload.dir`, if the spec has one.
  DiskFacts disk;
  // The most that NCCL was seen to take on a rank's card.
  int64_t collective_bytes = 0;
  // Of a node's link to the others, one way. Unset: 200 Gbit/s for each of its ranks.
  std::optional<double> link_bytes_per_second;
  // Of CPU ranks, if they were measured.
  std::optional<CardRates> cpu_rates;

  double LinkBytesPerSecond() const {
    return link_bytes_per_second.value_or(25e9 * mesh.host_ranks);
  }
};

// A job and where it is to run. Planning runs no op on the back end.
struct PlanRequest {
  const ModelConfig& config;
  const Graph& graph;
  Workload workload;
  Backend& backend;
  Fleet fleet;
  // Its precision and its samples can then no longer change.
  bool has_begun = false;

  // Otherwise times only rank the layouts of one split, and leave transfers out.
  bool PredictsTime() const { return backend.device().is_gpu() || fleet.cpu_rates; }
};

}  // namespace octet
