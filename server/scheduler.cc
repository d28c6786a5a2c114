#include "server/scheduler.h"

#include <algorithm>
#include <climits>
#include <optional>
#include <tuple>

#include "common/task.h"
#include "server/demand.h"
#include "server/elastic_ranks.h"
#include "server/fair_share.h"
#include "server/preemption.h"
#include "server/reachability.h"
#include "server/recovery.h"

namespace octet::server {
namespace {

// What the jobs that came earlier in a round have left of a pool.
struct Claims {
  // What a job needs to take its free slots.
  int least_priority = INT_MIN;
  // Slots that jobs are giving up, less those that are set aside for jobs that will start soon.
  int balance = 0;
  // A job waits for its slots.
  bool wanted = false;
};

// A job first trains for as long as its start took, so that nodes which come and go cannot keep it
// restarting.
bool MayGrow(const State& state, const v1::JobRecord& record, absl::Time now) {
  if (record.job().placements_size() >= record.job().spec().resources().ranks()) return false;
  if (IsEnding(record)) return record.interruption() == v1::INTERRUPTION_GROWTH;
  const absl::Time began = ToTime(record.training_time());
  return record.job().state() == v1::JOB_STATE_RUNNING &&
         now - began >= began - ToTime(record.attempt_time()) && !HasRepeatedBreaks(record, now) &&
         WhyCannotSave(state, record).empty();
}

// Minus the priority, the owner's usage, and the job's number. The least is served first.
using Order = std::tuple<int, double, int64_t>;

// One pass over the jobs that want slots.
class Round {
 public:
  Round(const State& state, absl::Time now)
      : state_(state),
        now_(now),
        best_capability_(BestCapability(state, now)),
        pools_(FindPools(state, now)) {
    for (const auto& [name, node] : state.nodes) {
      if (node.open()) previews_[name] = 0;
    }
    for (const int64_t number : state.jobs.started()) {
      const v1::JobRecord& record = state.jobs.at(number);
      lowest_priority_ = std::min(lowest_priority_, record.job().spec().resources().priority());
      if (TakesSlots(record.job().task())) continue;
      const auto node = previews_.find(record.job().placements(0).node());
      if (node != previews_.end()) ++node->second;
    }
  }

  // It only rises as the round gives slots to the job's owner.
  Order OrderOf(int64_t number) {
    const v1::Job& job = state_.jobs.at(number).job();
    const bool gpu = TakesSlots(job.task()) && DemandOf(job, best_capability_).gpu;
    return {-job.spec().resources().priority(), ShareOf(job).Usage(gpu), number};
  }

  // Jobs must come in the order in which they are served. False if this one gets nothing, and then
  // no later job of its wish would.
  bool Serve(const v1::JobRecord& record) {
    const v1::Job& job = record.job();
    if (!TakesSlots(job.task())) return PlacePreview(record);
    if (IsStarted(job)) {
      Grow(record);
      return true;
    }
    const int priority = job.spec().resources().priority();
    const bool is_young = now_ - ToTime(job.create_time()) < kBackfillWindow;
    const int least_priority = is_young ? priority : INT_MAX;
    Demand demand = DemandOf(job, best_capability_);
    FairShare& share = ShareOf(job);
    demand.ranks = std::min(demand.ranks, share.Room(demand.gpu, priority));
    // A job that waits for its owner's limit holds up no other owner.
    if (demand.ranks >= demand.min_ranks) {
      // A benchmark is not worth another job's restart.
      if (Place(record, demand) || (!IsTask(job) && Preempt(job, demand))) return true;
      KeepSlots(demand, least_priority);
    }
    if (demand.gpu && CouldHold(pools_, demand)) share.Keep(demand.min_ranks, least_priority);
    return false;
  }

  Decisions TakeDecisions() { return std::move(decisions_); }

 private:
  FairShare& ShareOf(const v1::Job& job) {
    return shares_.try_emplace(job.owner(), state_, job.owner(), now_).first->second;
  }

  // How many of the pool's free slots a job may take.
  int Room(const Pool& pool, int priority) {
    const Claims& claims = claims_[&pool];
    return priority < claims.least_priority ? 0 : pool.free_slots + std::min(claims.balance, 0);
  }

  bool Place(const v1::JobRecord& record, const Demand& demand) {
    Pool* best = nullptr;
    Shares best_shares;
    int best_ranks = demand.min_ranks;
    for (auto& [kind, pool] : pools_) {
      const int room =
          std::min(demand.ranks, Room(pool, record.job().spec().resources().priority()));
      if (!demand.Accepts(kind) || room < best_ranks) continue;
      Shares shares = PackAvoidingBrokenSets(record, pool, best_ranks, room, now_);
      int ranks = 0;
      for (const auto& [node, share] : shares) ranks += share;
      if (best == nullptr || ranks > best_ranks || shares.size() < best_shares.size()) {
        best = &pool;
        best_shares = std::move(shares);
        best_ranks = ranks;
      }
    }
    if (best == nullptr) return false;
    ShareOf(record.job()).Charge(demand.gpu, best_ranks);
    if (now_ < ToTime(record.back_off_end_time()) ||
        WaitsForOtherNodes(record, *best, best_shares, now_)) {
      claims_[best].balance -= best_ranks;
    } else {
      decisions_.starts.push_back({record.number(), Take(*best, best_shares)});
    }
    return true;
  }

  // Whether room is being made for the job.
  bool Preempt(const v1::Job& job, const Demand& demand) {
    const int priority = job.spec().resources().priority();
    if (priority <= lowest_priority_) return false;
    if (!tenants_) tenants_ = FindTenants(state_);
    for (const auto& [kind, pool] : pools_) {
      Claims& claims = claims_[&pool];
      if (!demand.Accepts(kind) || priority < claims.least_priority) continue;
      const int needed = demand.min_ranks - pool.free_slots - claims.balance;
      const std::vector<Tenant> evicted = Evict((*tenants_)[kind], priority, needed);
      if (needed > 0 && evicted.empty()) continue;
      for (const Tenant& tenant : evicted) {
        claims.balance += tenant.slots;
        if (!tenant.ending) decisions_.preemptions.push_back({tenant.number, job.id()});
      }
      claims.balance -= demand.min_ranks;
      claims.wanted = true;
      ShareOf(job).Charge(demand.gpu, demand.min_ranks);
      return true;
    }
    return false;
  }

  // Not while an earlier job waits for the pool or for the owner's limit: that one would take the
  // slots in between.
  void Grow(const v1::JobRecord& record) {
    const v1::Job& job = record.job();
    const auto pool = pools_.find(KindOf(state_, job.placements(0)));
    const auto is_open = [&](const auto& slot) { return state_.nodes.at(slot.node()).open(); };
    const bool gpu = job.placements(0).has_gpu();
    FairShare& share = ShareOf(job);
    if (pool == pools_.end() || claims_[&pool->second].wanted || share.IsWanted(gpu) ||
        !std::ranges::all_of(job.placements(), is_open)) {
      return;
    }
    const int priority = job.spec().resources().priority();
    const int own = job.placements_size();
    const int room = std::min({job.spec().resources().ranks() - own, Room(pool->second, priority),
                               share.Room(gpu, priority)});
    const int more = UsableRanks(job, job.spec().resources().min_ranks(), own + room) - own;
    if (more <= 0) return;
    claims_[&pool->second].balance -= more;
    share.Charge(gpu, more);
    if (!IsEnding(record)) decisions_.growths.push_back(record.number());
  }

  bool PlacePreview(const v1::JobRecord& record) {
    const bool needs_new_worker = DemandOf(record.job(), best_capability_).needs_new_worker;
    const auto load = [&](const auto& node) {
      const bool is_too_old = needs_new_worker && !state_.nodes.at(node.first).hello.checks_spec();
      return is_too_old ? kPreviewsPerNode : node.second;
    };
    const auto idlest = std::ranges::min_element(previews_, {}, load);
    if (idlest == previews_.end() || load(*idlest) >= kPreviewsPerNode) return false;
    ++idlest->second;
    v1::Placement placement;
    placement.set_node(idlest->first);
    decisions_.starts.push_back({record.number(), {placement}});
    return true;
  }

  // In the largest pool, which stays the same while jobs come and go.
  void KeepSlots(const Demand& demand, int least_priority) {
    const Pool* largest = nullptr;
    for (const auto& [kind, pool] : pools_) {
      if (!demand.Accepts(kind) || pool.slots < demand.min_ranks) continue;
      claims_[&pool].wanted = true;
      if (largest == nullptr || pool.slots > largest->slots) largest = &pool;
    }
    if (largest == nullptr) return;
    claims_[largest].least_priority = std::max(claims_[largest].least_priority, least_priority);
  }

  const State& state_;
  const absl::Time now_;
  const std::optional<int> best_capability_;
  std::map<SlotKind, Pool> pools_;
  std::map<const Pool*, Claims> claims_;
  // By owner.
  std::map<std::string, FairShare> shares_;
  // How many run on each node that can take one.
  std::map<std::string, int> previews_;
  // Of the started jobs.
  int lowest_priority_ = INT_MAX;
  std::optional<std::map<SlotKind, std::vector<Tenant>>> tenants_;
  Decisions decisions_;
};

}  // namespace

Decisions Schedule(const State& state, absl::Time now) {
  std::vector<int64_t> growers;
  for (const int64_t number : state.jobs.started()) {
    if (MayGrow(state, state.jobs.at(number), now)) growers.push_back(number);
  }
  if (state.storage_failing || (state.jobs.queued().empty() && growers.empty())) return {};
  Round round(state, now);
  // The next job of each lane, with that lane. A job that may grow is in none.
  std::map<Order, const std::set<JobTable::Turn>*> heads;
  for (const auto& [wish, lane] : state.jobs.lanes()) {
    heads.emplace(round.OrderOf(lane.begin()->second), &lane);
  }
  for (const int64_t number : growers) heads.emplace(round.OrderOf(number), nullptr);
  while (!heads.empty()) {
    const auto [order, lane] = *heads.begin();
    heads.erase(heads.begin());
    const v1::JobRecord& record = state.jobs.at(std::get<2>(order));
    if (const Order present = round.OrderOf(record.number()); present > order) {
      heads.emplace(present, lane);
    } else if (round.Serve(record) && lane != nullptr) {
      const auto next = lane->upper_bound(TurnOf(record));
      if (next != lane->end()) heads.emplace(round.OrderOf(next->second), lane);
    }
  }
  return round.TakeDecisions();
}

}  // namespace octet::server
