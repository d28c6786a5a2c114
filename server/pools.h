#pragma once

#include <compare>
#include <map>
#include <string>
#include <vector>

#include "server/state.h"

// The cluster's slots, grouped so that any of one group can serve one job together.
namespace octet::server {

// What a node has left to give.
struct Vacancy {
  int cpu_slots = 0;
  // Their ordinals.
  std::vector<int> gpus;
};

// Only the nodes that can take a job now have an entry.
std::map<std::string, Vacancy> Vacancies(const State& state);

// What the slots of a gang have in common.
struct SlotKind {
  bool gpu = false;
  int capability = 0;
  std::string gpu_name;
  // Of the worker.
  std::string version;
  bool supports_recovery = false;
  bool checks_spec = false;
  bool loopback = false;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the generated `<=> 0` for a pointer.
  auto operator<=>(const SlotKind&) const = default;
};

SlotKind KindOf(const State& state, const v1::Placement& slot);

struct Pool {
  // By node, in the order of their names. No list is empty.
  std::map<std::string, std::vector<v1::Placement>> free;
  int free_slots = 0;
  // Taken ones included, on the nodes that are neither drained, leaving nor lost.
  int slots = 0;
};

std::map<SlotKind, Pool> FindPools(const State& state, absl::Time now);

// How many slots each node gives to a gang of `ranks`, for which the pool has room: on as few nodes
// as can be, the fullest that will do, and in shares as even as they allow. If they can, the shares
// are multiples of `group`, which divides `ranks`.
using Shares = std::map<std::string, int>;
Shares Pack(const Pool& pool, int ranks, int group = 1);

// Removes those slots from the pool, and returns them with each node's together.
std::vector<v1::Placement> Take(Pool& pool, const Shares& shares);

}  // namespace octet::server
