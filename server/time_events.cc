// What the passing of time does.

#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/gang.h"
#include "server/recovery.h"
#include "server/transition.h"

namespace octet::server {
namespace {

constexpr absl::Duration kForgetNodeAfter = absl::Hours(24);

// Whether a started job has had a rank on the node, ended or not.
bool IsInUse(const State& state, const std::string& node) {
  return std::ranges::any_of(state.jobs.started(), [&](int64_t number) {
    return std::ranges::count(state.jobs.at(number).job().placements(), node,
                              &v1::Placement::node) > 0;
  });
}

// Whether the workers say of every rank that runs that it has done no work for the job's time-out.
bool IsHung(const State& state, const v1::JobRecord& record) {
  const int timeout = record.job().spec().resources().hang_timeout_seconds();
  for (int rank = 0; rank < record.ranks_size(); ++rank) {
    if (record.ranks(rank).ended()) continue;
    const RankKey key = KeyOf(IdOf(record, rank));
    const auto is_idle = [&](const v1::RankStatus& status) {
      return status.idle_seconds() > timeout && KeyOf(status.id()) == key;
    };
    if (std::ranges::none_of(state.nodes.at(NodeOf(record, rank)).status.ranks(), is_idle)) {
      return false;
    }
  }
  return true;
}

v1::Failure Hang(const v1::Job& job) {
  v1::Failure failure;
  failure.set_code(v1::ERROR_CODE_HUNG);
  failure.set_message(absl::StrCat("no rank got any work done for ",
                                   job.spec().resources().hang_timeout_seconds(), " s ",
                                   job.has_progress() ? "while " + job.progress().activity()
                                                      : absl::StrCat("after step ", job.step()),
                                   "; check the devices, the network and the file system, or raise "
                                   "resources.hang_timeout_seconds"));
  return failure;
}

}  // namespace

absl::Status Transition::operator()(const TimePassed& /*event*/) {
  std::erase_if(state_.rendezvous, [this](const auto& entry) {
    const auto& [job_id, attempt] = entry.first;
    const v1::JobRecord* record = state_.jobs.Find(job_id);
    return record == nullptr || !IsStarted(record->job()) || record->job().attempt() != attempt;
  });
  for (const int64_t number : std::set(state_.jobs.started())) CheckOn(state_.jobs.at(number));
  for (const int64_t number : std::set(state_.jobs.ended_tasks())) {
    const v1::Job& task = state_.jobs.at(number).job();
    if (now_ - ToTime(task.end_time()) >= kTaskLinger) Forget(task.id());
  }
  std::erase_if(state_.nodes, [this](const auto& entry) {
    const auto& [name, node] = entry;
    if (node.standing.drained || now_ - node.down_since.value_or(now_) < kForgetNodeAfter ||
        effects_.standings_before.contains(name) || IsInUse(state_, name)) {
      return false;
    }
    effects_.changed_nodes.push_back(name);
    return true;
  });
  MoveOffDrainedNodes();
  Reschedule();
  return absl::OkStatus();
}

void Transition::CheckOn(const v1::JobRecord& found) {
  const bool is_stuck = found.stopping() && now_ - ToTime(found.stop_time()) >= kKillPatience;
  std::vector<int> lost;
  for (int rank = 0; rank < found.ranks_size(); ++rank) {
    if (found.ranks(rank).ended()) continue;
    if (is_stuck || IsLost(state_, state_.nodes.at(NodeOf(found, rank)), now_)) {
      lost.push_back(rank);
    }
  }
  const bool is_hung = !found.stopping() && !found.has_outcome() && IsHung(state_, found);
  if (lost.empty() && !is_hung && (found.stopping() || !found.has_outcome())) return;

  v1::JobRecord record = found;
  if (is_hung) *record.mutable_outcome()->mutable_failure() = Hang(record.job());
  for (const int rank : lost) {
    state_.nodes.at(NodeOf(record, rank)).stale.insert(KeyOf(IdOf(record, rank)));
    Lose(record, rank, "was out of contact for " + absl::FormatDuration(state_.grace));
  }
  Settle(std::move(record));
}

}  // namespace octet::server
