#include "server/scheduler.h"

#include <algorithm>
#include <climits>
#include <optional>

#include "absl/strings/str_cat.h"
#include "server/pools.h"

namespace octet::server {
namespace {

constexpr int kFp8Capability = 89;

// The slots that a job may take.
struct Demand {
  bool gpu = false;
  int min_capability = 0;
  int ranks = 1;

  bool Accepts(const SlotKind& kind) const {
    return kind.gpu == gpu && kind.capability >= min_capability;
  }
  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the generated `<=> 0` for a pointer.
  auto operator<=>(const Demand&) const = default;
};

// Of the GPUs whose workers are not lost. Unset when there are none.
std::optional<int> BestCapability(const State& state, absl::Time now) {
  std::optional<int> best;
  for (const auto& [name, node] : state.nodes) {
    if (IsLost(state, node, now)) continue;
    for (const v1::Gpu& gpu : node.hello.gpus()) {
      best = std::max(best.value_or(0), gpu.compute_capability());
    }
  }
  return best;
}

Demand DemandOf(const v1::JobSpec& spec, std::optional<int> best_capability) {
  const std::string& device = spec.resources().device();
  const int ranks = std::max(spec.resources().ranks(), 1);
  if (device == "cpu" || (device != "cuda" && !best_capability)) return {.ranks = ranks};
  // Where no card has FP8, the job takes any, and its rank refuses that card by name.
  const bool fp8 = spec.precision().compute() == "fp8" && best_capability >= kFp8Capability;
  return {.gpu = true, .min_capability = fp8 ? kFp8Capability : 0, .ranks = ranks};
}

bool Offers(const v1::Hello& node, const Demand& demand) {
  if (!demand.gpu) return node.cpu_slots() > 0;
  return std::ranges::any_of(node.gpus(), [&](const v1::Gpu& gpu) {
    return gpu.compute_capability() >= demand.min_capability;
  });
}

// One pass over the queue.
class Round {
 public:
  Round(const State& state, absl::Time now)
      : now_(now), best_capability_(BestCapability(state, now)), pools_(FindPools(state, now)) {
    for (const auto& [name, vacancy] : Vacancies(state)) previews_[name] = 0;
    for (const int64_t number : state.jobs.started()) {
      const v1::Job& job = state.jobs.at(number).job();
      if (TakesSlots(job)) continue;
      const auto node = previews_.find(job.placements(0).node());
      if (node != previews_.end()) ++node->second;
    }
  }

  // Jobs must come in the queue's order. Empty: the job waits.
  std::vector<v1::Placement> Place(const v1::Job& job) {
    if (!TakesSlots(job)) return PlacePreview();
    const Demand demand = DemandOf(job.spec(), best_capability_);
    if (unmet_.contains(demand)) return {};
    const int priority = job.spec().resources().priority();
    Pool* best = nullptr;
    Shares best_shares;
    for (auto& [kind, pool] : pools_) {
      if (!demand.Accepts(kind) || pool.free_slots < demand.ranks || IsKept(pool, priority)) {
        continue;
      }
      Shares shares = Pack(pool, demand.ranks);
      if (best == nullptr || shares.size() < best_shares.size()) {
        best = &pool;
        best_shares = std::move(shares);
      }
    }
    if (best != nullptr) return Take(*best, best_shares);
    unmet_.insert(demand);
    KeepSlots(demand, now_ - ToTime(job.create_time()) < kBackfillWindow ? priority : INT_MAX);
    return {};
  }

 private:
  std::vector<v1::Placement> PlacePreview() {
    const auto idlest =
        std::ranges::min_element(previews_, {}, [](const auto& node) { return node.second; });
    if (idlest == previews_.end() || idlest->second >= kPreviewsPerNode) return {};
    ++idlest->second;
    v1::Placement placement;
    placement.set_node(idlest->first);
    return {placement};
  }

  bool IsKept(const Pool& pool, int priority) const {
    const auto kept = least_priority_.find(&pool);
    return kept != least_priority_.end() && priority < kept->second;
  }

  // In the largest pool, which stays the same while jobs come and go.
  void KeepSlots(const Demand& demand, int least_priority) {
    const Pool* largest = nullptr;
    for (const auto& [kind, pool] : pools_) {
      if (!demand.Accepts(kind) || pool.slots < demand.ranks) continue;
      if (largest == nullptr || pool.slots > largest->slots) largest = &pool;
    }
    if (largest != nullptr && !IsKept(*largest, least_priority)) {
      least_priority_[largest] = least_priority;
    }
  }

  const absl::Time now_;
  const std::optional<int> best_capability_;
  std::map<SlotKind, Pool> pools_;
  // How many run on each node that can take one.
  std::map<std::string, int> previews_;
  // What a job needs to take a pool's free slots.
  std::map<const Pool*, int> least_priority_;
  std::set<Demand> unmet_;
};

// Where no worker that offers what the job needs is in service.
std::optional<std::string> MissingWorker(const State& state, const v1::Job& job,
                                         const Demand& demand, const std::string& slot,
                                         absl::Time now) {
  std::optional<std::string> absent;
  std::optional<std::string> unfit;
  for (const auto& [name, node] : state.nodes) {
    if (TakesSlots(job) && !Offers(node.hello, demand)) {
      if (!node.up() || unfit) continue;
      unfit =
          absl::StrCat("no worker has one (", name, ": ",
                       demand.gpu ? node.hello.gpu_problem() : "started with --cpu-slots 0", ")");
    } else if (node.up() && !node.leaving && !node.drained) {
      return std::nullopt;
    } else if (!IsLost(state, node, now)) {
      absent = absl::StrCat("worker ", name, node.drained ? " is drained" : " is out of contact");
    }
  }
  if (!absent && !unfit) return "waiting for a worker: none is connected; start octet-worker";
  return absl::StrCat("waiting for a ", slot, ": ", absent ? *absent : unfit.value_or(""));
}

}  // namespace

std::vector<Assignment> Schedule(const State& state, absl::Time now) {
  std::vector<Assignment> assignments;
  if (state.jobs.queued().empty() || state.storage_failing) return assignments;
  Round round(state, now);
  for (const auto& [order, number] : state.jobs.queued()) {
    std::vector<v1::Placement> placements = round.Place(state.jobs.at(number).job());
    if (!placements.empty()) assignments.push_back({number, std::move(placements)});
  }
  return assignments;
}

std::string WaitReason(const State& state, const v1::Job& job, absl::Time now) {
  if (state.storage_failing) return "waiting: the server cannot store changes; check its disk";
  const Demand demand = DemandOf(job.spec(), BestCapability(state, now));
  const std::string unit = demand.gpu ? "GPU" : "CPU slot";
  const char* feature = demand.min_capability > 0 ? " with FP8" : "";
  const std::string slot = !TakesSlots(job) ? "worker" : unit + feature;
  if (auto reason = MissingWorker(state, job, demand, slot, now)) return *std::move(reason);
  if (!TakesSlots(job)) return "waiting for a worker: each is busy with other previews and plans";

  int all = 0;
  int alike = 0;
  int free = 0;
  for (const auto& [kind, pool] : FindPools(state, now)) {
    if (!demand.Accepts(kind)) continue;
    all += pool.slots;
    alike = std::max(alike, pool.slots);
    if (pool.slots >= demand.ranks) free = std::max(free, pool.free_slots);
  }
  if (free >= demand.ranks) {
    return absl::StrCat("waiting for its turn: the free ", unit,
                        "s are kept for an earlier job or one of higher priority");
  }
  if (demand.ranks == 1) return absl::StrCat("waiting for a free ", slot, ": every one is in use");
  const std::string lead =
      absl::StrCat("waiting for ", demand.ranks, " ", unit, "s", feature, ": ");
  if (alike >= demand.ranks) return absl::StrCat(lead, free, " of ", alike, " are free");
  if (all < demand.ranks) {
    return absl::StrCat(lead, "the workers in service have ", all,
                        "; add workers or lower resources.ranks");
  }
  return absl::StrCat(lead, "only ", alike, " of ", all,
                      " can work together; a job needs one GPU model, one worker version, and "
                      "workers that all advertise a loopback address or none");
}

}  // namespace octet::server
