#include "server/reachability.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "server/elastic_ranks.h"

namespace octet::server {
namespace {

constexpr int kMostSets = 16;
// One failure may be a passing one, and is not worth waiting or shrinking for.
constexpr int kRepeated = 2;

bool Remembers(const v1::JobRecord& record, absl::Time now) {
  return !record.broken_node_sets().empty() &&
         now - ToTime(record.broken_time()) < kBrokenSetLifetime;
}

// `nodes` is a map by name.
template <typename Nodes>
bool IsWithin(const v1::NodeSet& set, const Nodes& nodes) {
  return std::ranges::all_of(set.names(), [&](const auto& name) { return nodes.contains(name); });
}

// For each free node, in how many broken sets it is: of those that are free as a whole, and of all.
std::map<std::string, std::pair<int, int>> CountSets(const v1::JobRecord& record,
                                                     const Pool& pool) {
  std::map<std::string, std::pair<int, int>> counts;
  for (const v1::NodeSet& set : record.broken_node_sets()) {
    const bool is_free = IsWithin(set, pool.free);
    for (const std::string& name : set.names()) {
      if (!pool.free.contains(name)) continue;
      counts[name].first += is_free ? 1 : 0;
      ++counts[name].second;
    }
  }
  return counts;
}

// Removes the most suspect node from the pool for as long as `ranks` slots remain. A node must be
// in `least_sets` of the sets that are still free as a whole.
void RemoveSuspects(const v1::JobRecord& record, Pool& pool, int ranks, int least_sets) {
  while (true) {
    auto counts = CountSets(record, pool);
    std::erase_if(counts, [&](const auto& entry) {
      return entry.second.first < least_sets ||
             pool.free_slots - std::ssize(pool.free.at(entry.first)) < ranks;
    });
    if (counts.empty()) return;
    const std::string& worst =
        std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
    pool.free_slots -= static_cast<int>(pool.free.at(worst).size());
    pool.free.erase(worst);
  }
}

}  // namespace

void NoteBrokenNodeSet(v1::JobRecord& record, const v1::Failure& failure, absl::Time now) {
  // A hang that names a node is that of one rank.
  const bool all_hung = failure.code() == v1::ERROR_CODE_HUNG && failure.node().empty();
  if (failure.code() != v1::ERROR_CODE_COLLECTIVE && !all_hung) return;
  std::set<std::string> names;
  for (const v1::Placement& placement : record.job().placements()) names.insert(placement.node());
  if (names.size() == 1) return;

  auto& sets = *record.mutable_broken_node_sets();
  if (!Remembers(record, now)) sets.Clear();
  if (sets.size() == kMostSets) sets.erase(sets.begin());
  sets.Add()->mutable_names()->Assign(names.begin(), names.end());
  *record.mutable_broken_time() = ToTimestamp(now);
}

Shares PackAvoidingBrokenSets(const v1::JobRecord& record, const Pool& pool, int min_ranks,
                              int ranks, absl::Time now) {
  const int tensor = std::max(record.job().spec().sharding().tensor(), 1);
  const auto pack = [&](const Pool& from) {
    const int usable = UsableRanks(record.job(), min_ranks, std::min(ranks, from.free_slots));
    // A benchmark has one rank, whatever its spec splits.
    return Pack(from, usable, std::gcd(tensor, usable));
  };
  if (!Remembers(record, now)) return pack(pool);
  Pool rest = pool;
  RemoveSuspects(record, rest, ranks, /*least_sets=*/0);
  RemoveSuspects(record, rest, min_ranks, kRepeated);
  return pack(rest);
}

bool WaitsForOtherNodes(const v1::JobRecord& record, const Pool& pool, const Shares& shares,
                        absl::Time now) {
  const auto is_taken = [&](const v1::NodeSet& set) { return IsWithin(set, shares); };
  return pool.slots > pool.free_slots && now - ToTime(record.broken_time()) < kOtherNodesPatience &&
         std::ranges::count_if(record.broken_node_sets(), is_taken) >= kRepeated;
}

bool HasRepeatedBreaks(const v1::JobRecord& record, absl::Time now) {
  return Remembers(record, now) && record.broken_node_sets_size() >= kRepeated;
}

}  // namespace octet::server
