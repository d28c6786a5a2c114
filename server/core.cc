#include "server/core.h"

#include <utility>

#include "common/spec/spec.h"
#include "server/clock.h"
#include "server/transition.h"

namespace octet::server {
namespace {

// Gives a record of an earlier release what later ones keep.
void Upgrade(v1::JobRecord& record, absl::Time now) {
  v1::Job& job = *record.mutable_job();
  *job.mutable_spec() = WithDefaults(job.spec());
  if (job.owner().empty()) job.set_owner(kAdmin);
  if (record.stopping() && !record.has_stop_time()) *record.mutable_stop_time() = ToTimestamp(now);
  if (record.has_attempt_time()) return;
  record.set_furthest_step(job.step());
  const v1::PhaseSeconds& phases = job.totals().phase_seconds();
  record.set_useful_seconds(phases.compute() + phases.network() + phases.straggler() +
                            phases.data());
  if (job.has_start_time()) *record.mutable_attempt_time() = job.start_time();
}

}  // namespace

absl::StatusOr<Effects> Apply(State& state, const Event& event, absl::Time now) {
  Transition transition(state, now);
  OCTET_RETURN_IF_ERROR(std::visit(transition, event));
  return transition.TakeEffects();
}

void Undo(State& state, const Effects& effects) {
  for (const auto& [id, before] : effects.jobs_before) {
    if (before) {
      state.jobs.Put(*before);
    } else {
      state.jobs.Erase(id);
    }
  }
  for (const auto& [name, before] : effects.standings_before) {
    state.nodes.at(name).standing = before;
  }
}

State Restore(std::vector<v1::JobRecord> jobs, std::vector<NodeRecord> nodes, absl::Duration grace,
              absl::Time now, std::map<std::string, v1::UsageRecord> usage) {
  State state{.grace = grace, .usage = std::move(usage)};
  for (NodeRecord& node : nodes) {
    node.down_since = now;
    const std::string name = node.hello.name();
    state.nodes[name] = std::move(node);
  }
  for (v1::JobRecord& record : jobs) {
    Upgrade(record, now);
    LimitTimers(record, now);
    if (IsStarted(record.job())) {
      // A node's own row may be missing if it joined while the disk was full.
      for (const v1::Placement& placement : record.job().placements()) {
        NodeRecord& node = state.nodes[placement.node()];
        node.hello.set_name(placement.node());
        node.down_since = now;
      }
      state.usage.try_emplace(record.job().owner());
    }
    state.jobs.Put(std::move(record));
  }
  // Jobs trained on while no server ran, so that time counts.
  for (auto& [owner, record] : state.usage) {
    if (!record.has_time() || ToTime(record.time()) > now) {
      *record.mutable_time() = ToTimestamp(now);
    }
  }
  return state;
}

}  // namespace octet::server
