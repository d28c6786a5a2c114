#include "server/core.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/version.h"
#include "server/admission.h"
#include "server/gang.h"
#include "server/lifecycle.h"
#include "server/scheduler.h"

namespace octet::server {
namespace {

constexpr absl::Duration kForgetNodeAfter = absl::Hours(24);
// A client that keeps submitting one running spec under new ids must not grow its record for ever.
constexpr int kMaxRequestIds = 64;

const std::string& NodeOf(const v1::JobRecord& record, int rank) {
  return record.job().placements(rank).node();
}

v1::RankId IdOf(const std::string& job_id, int attempt, int rank) {
  v1::RankId id;
  id.set_job_id(job_id);
  id.set_attempt(attempt);
  id.set_rank(rank);
  return id;
}

v1::RankId IdOf(const v1::JobRecord& record, int rank) {
  return IdOf(record.job().id(), record.job().attempt(), rank);
}

// Those of the job's ranks on that node that have not ended.
std::vector<int> RanksOn(const v1::JobRecord& record, const std::string& node) {
  std::vector<int> ranks;
  for (int rank = 0; rank < record.ranks_size(); ++rank) {
    if (NodeOf(record, rank) == node && !record.ranks(rank).ended()) ranks.push_back(rank);
  }
  return ranks;
}

// One event's work on the state.
class Transition {
 public:
  Transition(State& state, absl::Time now) : state_(state), now_(now) {}

  Effects TakeEffects() { return std::move(effects_); }

  absl::Status operator()(const Submitted& event) {
    OCTET_ASSIGN_OR_RETURN(v1::JobSpec spec, AdmitSpec(event.spec, event.task));
    OCTET_ASSIGN_OR_RETURN(const v1::JobRecord* repeated,
                           AdmitSubmit(state_.jobs, spec, event.task, event.request_id));
    v1::JobRecord record;
    if (repeated != nullptr) {
      record = *repeated;
    } else if (state_.jobs.Find(event.job_id) != nullptr) {
      return absl::AbortedError("the id drawn for the job is taken; submit it again");
    } else {
      record.set_number(state_.jobs.NextNumber());
      v1::Job& job = *record.mutable_job();
      job.set_id(event.job_id);
      job.set_state(v1::JOB_STATE_QUEUED);
      *job.mutable_spec() = std::move(spec);
      if (event.task.kind_case() != v1::Task::KIND_NOT_SET) *job.mutable_task() = event.task;
      *job.mutable_create_time() = ToTimestamp(now_);
    }
    effects_.job_id = record.job().id();
    const bool new_request = !event.request_id.empty() &&
                             state_.jobs.FindByRequest(event.request_id) == nullptr &&
                             record.request_ids_size() < kMaxRequestIds;
    if (new_request) record.add_request_ids(event.request_id);
    if (new_request || repeated == nullptr) Save(std::move(record));
    StartWhatFits();
    return absl::OkStatus();
  }

  absl::Status operator()(const CancelRequested& event) {
    const v1::JobRecord* found = state_.jobs.Find(event.job_id);
    if (found == nullptr) return UnknownJob(event.job_id);
    effects_.job_id = event.job_id;
    if (IsFinal(found->job()) || found->cancelling()) return absl::OkStatus();
    v1::JobRecord record = *found;
    if (IsStarted(record.job())) {
      record.set_cancelling(true);
      Settle(std::move(record));
    } else {
      CancelJob(record, now_);
      Save(std::move(record));
      StartWhatFits();
    }
    return absl::OkStatus();
  }

  absl::Status operator()(const DeleteRequested& event) {
    const v1::JobRecord* found = state_.jobs.Find(event.job_id);
    if (found == nullptr) return UnknownJob(event.job_id);
    if (!IsFinal(found->job())) {
      return absl::FailedPreconditionError(absl::StrCat(
          "job ", event.job_id, " is ", StateName(found->job().state()), "; cancel it first"));
    }
    Forget(event.job_id);
    return absl::OkStatus();
  }

  absl::Status operator()(const DrainRequested& event) {
    const auto node = state_.nodes.find(event.node);
    if (node == state_.nodes.end()) return UnknownNode(event.node);
    if (node->second.drained == event.drained) return absl::OkStatus();
    node->second.drained = event.drained;
    effects_.toggled_node = event.node;
    effects_.changed_nodes.push_back(event.node);
    StartWhatFits();
    return absl::OkStatus();
  }

  absl::Status operator()(const WorkerConnected& event) {
    OCTET_RETURN_IF_ERROR(AdmitWorker(state_, event.hello));
    const std::string& name = event.hello.name();
    NodeRecord& node = state_.nodes[name];
    if (node.hello.instance() != event.hello.instance()) effects_.changed_nodes.push_back(name);
    node = {.hello = event.hello, .drained = node.drained};
    node.hello.clear_ranks();
    Send(name).mutable_welcome()->set_server_version(Version());

    for (const v1::RankId& id : event.hello.ranks()) {
      node.stale.emplace(id.job_id(), id.attempt(), id.rank());
    }
    for (v1::JobRecord& record : JobsOn(name)) Adopt(std::move(record), node);
    for (const auto& [job_id, attempt, rank] : node.stale) {
      *Send(name).mutable_stop() = IdOf(job_id, attempt, rank);
    }
    StartWhatFits();
    return absl::OkStatus();
  }

  absl::Status operator()(const WorkerReported& event) {
    const v1::ReportBatch& batch = event.batch;
    const v1::RankId& id = batch.id();
    if (batch.reports().empty()) return absl::OkStatus();
    if (const v1::JobRecord* record = FindLive(id, event.node)) Accept(*record, batch);
    // Refused reports are acknowledged too, or the worker would keep them for ever.
    const v1::Report& last = *batch.reports().rbegin();
    v1::Acknowledgement& acknowledgement = *Send(event.node).mutable_acknowledgement();
    *acknowledgement.mutable_id() = id;
    acknowledgement.set_sequence(last.sequence());
    if (last.event().has_result()) {
      state_.nodes.at(event.node).stale.erase({id.job_id(), id.attempt(), id.rank()});
      StartWhatFits();
    }
    return absl::OkStatus();
  }

  absl::Status operator()(const StoreCalled& event) {
    const v1::StoreCall& call = event.call;
    const v1::JobRecord* record = FindLive(call.id(), event.node);
    if (record == nullptr) return absl::OkStatus();
    Rendezvous& store = state_.rendezvous[{call.id().job_id(), call.id().attempt()}];
    const auto answer = [&](int rank, const std::string& key, const std::string& value) {
      v1::StoreAnswer& message = *Send(NodeOf(*record, rank)).mutable_store_answer();
      *message.mutable_id() = IdOf(*record, rank);
      message.mutable_entry()->set_key(key);
      message.mutable_entry()->set_value(value);
    };
    if (call.has_set()) {
      const v1::StoreEntry& entry = call.set();
      for (const int rank : store.Set(entry.key(), entry.value())) {
        answer(rank, entry.key(), entry.value());
      }
    } else if (const std::optional<std::string> value = store.Get(call.get(), call.id().rank())) {
      answer(call.id().rank(), call.get(), *value);
    }
    return absl::OkStatus();
  }

  absl::Status operator()(const WorkerLeaving& event) {
    state_.nodes.at(event.node).leaving = true;
    return absl::OkStatus();
  }

  absl::Status operator()(const WorkerDisconnected& event) {
    NodeRecord& node = state_.nodes.at(event.node);
    if (node.up()) node.down_since = now_;
    return absl::OkStatus();
  }

  absl::Status operator()(const TimePassed& /*event*/) {
    std::erase_if(state_.rendezvous, [this](const auto& entry) {
      const v1::JobRecord* record = state_.jobs.Find(entry.first.first);
      return record == nullptr || !IsStarted(record->job());
    });
    for (const int64_t number : std::set(state_.jobs.started())) CheckOn(state_.jobs.at(number));
    for (const int64_t number : std::set(state_.jobs.ended_tasks())) {
      const v1::Job& task = state_.jobs.at(number).job();
      if (now_ - ToTime(task.end_time()) >= kTaskLinger) Forget(task.id());
    }
    for (const auto& [name, node] : state_.nodes) {
      if (!node.drained && now_ - node.down_since.value_or(now_) >= kForgetNodeAfter &&
          !IsInUse(name)) {
        effects_.changed_nodes.push_back(name);
      }
    }
    for (const std::string& name : effects_.changed_nodes) state_.nodes.erase(name);
    StartWhatFits();
    return absl::OkStatus();
  }

 private:
  void Remember(const std::string& id) {
    const auto [before, first_change] = effects_.jobs_before.try_emplace(id);
    const v1::JobRecord* old = state_.jobs.Find(id);
    if (first_change && old != nullptr) before->second = *old;
  }

  void Save(v1::JobRecord record) {
    Remember(record.job().id());
    state_.jobs.Put(std::move(record));
  }

  // NOLINTNEXTLINE(performance-unnecessary-value-param): the id may be that of the erased record.
  void Forget(std::string id) {
    Remember(id);
    state_.jobs.Erase(id);
  }

  // Saves a started job, after stopping its ranks or ending it if the time for that has come.
  void Settle(v1::JobRecord record) {
    if (!record.stopping() && DecideOutcome(record, state_, now_)) {
      record.set_stopping(true);
      for (int rank = 0; rank < record.ranks_size(); ++rank) {
        if (!record.ranks(rank).ended()) SendStop(record, rank);
      }
    }
    if (HaveAllEnded(record)) EndJob(record, now_);
    Save(std::move(record));
  }

  // The job, if that rank of its present attempt runs on that node.
  const v1::JobRecord* FindLive(const v1::RankId& id, const std::string& node) const {
    const v1::JobRecord* record = state_.jobs.Find(id.job_id());
    const bool is_live = record != nullptr && record->job().attempt() == id.attempt() &&
                         id.rank() >= 0 && id.rank() < record->ranks_size() &&
                         !record->ranks(id.rank()).ended() && NodeOf(*record, id.rank()) == node;
    return is_live ? record : nullptr;
  }

  std::vector<v1::JobRecord> JobsOn(const std::string& node) const {
    std::vector<v1::JobRecord> records;
    for (const int64_t number : state_.jobs.started()) {
      if (!RanksOn(state_.jobs.at(number), node).empty()) records.push_back(state_.jobs.at(number));
    }
    return records;
  }

  // Whether a started job has had a rank on the node, ended or not.
  bool IsInUse(const std::string& node) const {
    return std::ranges::any_of(state_.jobs.started(), [&](int64_t number) {
      return std::ranges::count(state_.jobs.at(number).job().placements(), node,
                                &v1::Placement::node) > 0;
    });
  }

  // Squares the job's ranks on a node with those that its worker has, which `stale` lists.
  void Adopt(v1::JobRecord record, NodeRecord& node) {
    bool changed = false;
    for (const int rank : RanksOn(record, node.hello.name())) {
      if (node.stale.erase({record.job().id(), record.job().attempt(), rank}) > 0) {
        if (record.stopping()) SendStop(record, rank);
      } else if (record.ranks(rank).worker_instance() == node.hello.instance() &&
                 record.ranks(rank).sequence() == 0 && !record.stopping()) {
        SendStart(record, rank);  // The first one never arrived.
      } else {
        Lose(record, rank, "was restarted");
        changed = true;
      }
    }
    if (changed) Settle(std::move(record));
  }

  // Gives up a started job's ranks on lost nodes, and ends a hearing whose time is over.
  void CheckOn(const v1::JobRecord& found) {
    std::vector<int> lost;
    for (int rank = 0; rank < found.ranks_size(); ++rank) {
      if (!found.ranks(rank).ended() &&
          IsLost(state_, state_.nodes.at(NodeOf(found, rank)), now_)) {
        lost.push_back(rank);
      }
    }
    if (lost.empty() && (found.stopping() || !found.has_outcome())) return;
    v1::JobRecord record = found;
    for (const int rank : lost) {
      Lose(record, rank, "was out of contact for " + absl::FormatDuration(state_.grace));
    }
    Settle(std::move(record));
  }

  void StartWhatFits() {
    for (const auto& [number, placements] : Schedule(state_, now_)) {
      v1::JobRecord record = state_.jobs.at(number);
      StartJob(record, placements, state_, now_);
      for (int rank = 0; rank < record.ranks_size(); ++rank) SendStart(record, rank);
      Save(std::move(record));
    }
  }

  void Accept(v1::JobRecord record, const v1::ReportBatch& batch) {
    const int rank = batch.id().rank();
    const std::string speaker = rank == 0 ? "" : absl::StrCat("[rank ", rank, "] ");
    History& history = effects_.history;
    history = {.job_id = record.job().id(), .first_line = record.log_lines()};
    for (const v1::Report& report : batch.reports()) {
      if (report.sequence() <= record.ranks(rank).sequence() || record.ranks(rank).ended())
        continue;
      record.mutable_ranks(rank)->set_sequence(report.sequence());
      const v1::RankEvent& event = report.event();
      if (report.has_log_line()) {
        history.lines.push_back(speaker + report.log_line());
      } else if (event.has_result()) {
        EndRank(record, rank, event.result(), now_);
      } else if (rank == 0) {
        if (event.has_step()) history.steps.emplace_back(event.step()).clear_ranks();
        AbsorbEvent(record, event, now_);
      }
    }
    record.set_log_lines(history.first_line + std::ssize(history.lines));
    Settle(std::move(record));
  }

  void Lose(v1::JobRecord& record, int rank, const std::string& how) {
    v1::RankResult result;
    result.mutable_failure()->set_code(v1::ERROR_CODE_WORKER_LOST);
    result.mutable_failure()->set_message(absl::StrCat("worker ", NodeOf(record, rank), " ", how,
                                                       "; check that machine and its log"));
    EndRank(record, rank, result, now_);
  }

  v1::ConnectResponse& Send(const std::string& node) {
    return effects_.commands.emplace_back(Command{.node = node}).message;
  }

  void SendStart(const v1::JobRecord& record, int rank) {
    const v1::Job& job = record.job();
    v1::RankStart& start = *Send(NodeOf(record, rank)).mutable_start();
    start.set_job_id(job.id());
    start.set_attempt(job.attempt());
    *start.mutable_spec() = job.spec();
    if (job.has_task()) *start.mutable_task() = job.task();
    start.set_rank(rank);
    start.set_world_size(job.placements_size());
    for (const v1::Placement& placement : job.placements()) start.add_nodes(placement.node());
    if (job.placements(rank).has_gpu()) start.set_gpu(job.placements(rank).gpu());
  }

  void SendStop(const v1::JobRecord& record, int rank) {
    *Send(NodeOf(record, rank)).mutable_stop() = IdOf(record, rank);
  }

  State& state_;
  const absl::Time now_;
  Effects effects_;
};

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
  if (!effects.toggled_node.empty()) state.nodes.at(effects.toggled_node).drained ^= true;
}

State Restore(std::vector<v1::JobRecord> jobs, std::vector<NodeRecord> nodes, absl::Duration grace,
              absl::Time now) {
  State state{.grace = grace};
  for (NodeRecord& node : nodes) {
    node.down_since = now;
    const std::string name = node.hello.name();
    state.nodes[name] = std::move(node);
  }
  for (v1::JobRecord& record : jobs) {
    // A node's own row may be missing if it joined while the disk was full.
    for (const v1::Placement& placement : record.job().placements()) {
      if (!IsStarted(record.job())) break;
      NodeRecord& node = state.nodes[placement.node()];
      node.hello.set_name(placement.node());
      node.down_since = now;
    }
    state.jobs.Put(std::move(record));
  }
  return state;
}

}  // namespace octet::server
