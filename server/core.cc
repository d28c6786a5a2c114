#include "server/core.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/version.h"
#include "server/admission.h"
#include "server/lifecycle.h"
#include "server/scheduler.h"

namespace octet::server {
namespace {

constexpr absl::Duration kForgetNodeAfter = absl::Hours(24);
// A client that keeps submitting one running spec under new ids must not grow its record for ever.
constexpr int kMaxRequestIds = 64;

const std::string& NodeOf(const v1::JobRecord& record) { return record.job().placements(0).node(); }

v1::AttemptId AttemptOf(const std::string& job_id, int attempt) {
  v1::AttemptId id;
  id.set_job_id(job_id);
  id.set_attempt(attempt);
  return id;
}

// One event's work on the state.
class Transition {
 public:
  Transition(State& state, absl::Time now) : state_(state), now_(now) {}

  Effects TakeEffects() { return std::move(effects_); }

  absl::Status operator()(const Submitted& event) {
    OCTET_ASSIGN_OR_RETURN(v1::JobSpec spec, AdmitSpec(event.spec));
    OCTET_ASSIGN_OR_RETURN(const v1::JobRecord* repeated,
                           AdmitSubmit(state_.jobs, spec, event.request_id));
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
    if (IsFinal(found->job()) || found->stopping()) return absl::OkStatus();
    v1::JobRecord record = *found;
    if (IsStarted(record.job())) {
      record.set_stopping(true);
      SendStop(NodeOf(record), event.job_id, record.job().attempt());
    } else {
      CancelJob(record, now_);
    }
    Save(std::move(record));
    return absl::OkStatus();
  }

  absl::Status operator()(const WorkerConnected& event) {
    OCTET_RETURN_IF_ERROR(AdmitWorker(state_, event.hello));
    const std::string& name = event.hello.name();
    NodeRecord& node = state_.nodes[name];
    if (node.hello.instance() != event.hello.instance()) effects_.changed_nodes.push_back(name);
    node = {.hello = event.hello};
    node.hello.clear_attempts();
    Send(name).mutable_welcome()->set_server_version(Version());

    for (const v1::AttemptId& id : event.hello.attempts()) {
      node.stale.emplace(id.job_id(), id.attempt());
    }
    for (v1::JobRecord& record : JobsOn(name)) {
      const v1::Job& job = record.job();
      if (node.stale.erase({job.id(), job.attempt()}) > 0) {
        if (record.stopping()) SendStop(name, job.id(), job.attempt());
      } else if (record.worker_instance() == node.hello.instance() && record.sequence() == 0 &&
                 !record.stopping()) {
        SendStart(record);  // The first one never arrived.
      } else {
        Lose(std::move(record), "was restarted");
      }
    }
    for (const auto& [job_id, attempt] : node.stale) SendStop(name, job_id, attempt);
    StartWhatFits();
    return absl::OkStatus();
  }

  absl::Status operator()(const WorkerReported& event) {
    const v1::ReportBatch& batch = event.batch;
    if (batch.reports().empty()) return absl::OkStatus();
    const v1::JobRecord* found = state_.jobs.Find(batch.id().job_id());
    if (found != nullptr && IsStarted(found->job()) &&
        found->job().attempt() == batch.id().attempt() && NodeOf(*found) == event.node) {
      Accept(*found, batch);
    }
    // Refused reports are acknowledged too, or the worker would keep them for ever.
    const v1::Report& last = *batch.reports().rbegin();
    v1::Acknowledgement& acknowledgement = *Send(event.node).mutable_acknowledgement();
    *acknowledgement.mutable_id() = batch.id();
    acknowledgement.set_sequence(last.sequence());
    if (last.event().has_result()) {
      state_.nodes.at(event.node).stale.erase({batch.id().job_id(), batch.id().attempt()});
      StartWhatFits();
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
    for (const auto& [name, node] : state_.nodes) {
      if (!IsLost(state_, node, now_)) continue;
      std::vector<v1::JobRecord> jobs = JobsOn(name);
      for (v1::JobRecord& record : jobs) {
        Lose(std::move(record), "was out of contact for " + absl::FormatDuration(state_.grace));
      }
      if (jobs.empty() && now_ - node.down_since.value_or(now_) >= kForgetNodeAfter) {
        effects_.changed_nodes.push_back(name);
      }
    }
    for (const std::string& name : effects_.changed_nodes) state_.nodes.erase(name);
    StartWhatFits();
    return absl::OkStatus();
  }

 private:
  void Save(v1::JobRecord record) {
    const auto [before, first_change] = effects_.jobs_before.try_emplace(record.job().id());
    const v1::JobRecord* old = state_.jobs.Find(record.job().id());
    if (first_change && old != nullptr) before->second = *old;
    state_.jobs.Put(std::move(record));
  }

  std::vector<v1::JobRecord> JobsOn(const std::string& node) const {
    std::vector<v1::JobRecord> records;
    for (const int64_t number : state_.jobs.started()) {
      if (NodeOf(state_.jobs.at(number)) == node) records.push_back(state_.jobs.at(number));
    }
    return records;
  }

  void StartWhatFits() {
    for (const auto& [number, placement] : Schedule(state_, now_)) {
      v1::JobRecord record = state_.jobs.at(number);
      StartJob(record, placement, state_.nodes.at(placement.node()).hello.instance(), now_);
      SendStart(record);
      Save(std::move(record));
    }
  }

  void Accept(v1::JobRecord record, const v1::ReportBatch& batch) {
    History& history = effects_.history;
    history = {.job_id = record.job().id(), .first_line = record.log_lines()};
    for (const v1::Report& report : batch.reports()) {
      if (report.sequence() <= record.sequence() || IsFinal(record.job())) continue;
      record.set_sequence(report.sequence());
      if (report.has_log_line()) history.lines.push_back(report.log_line());
      if (report.event().has_step()) history.steps.push_back(report.event().step());
      if (report.has_event()) AbsorbEvent(record, report.event(), now_);
    }
    record.set_log_lines(history.first_line + std::ssize(history.lines));
    Save(std::move(record));
  }

  void Lose(v1::JobRecord record, const std::string& how) {
    FailJob(record, v1::ERROR_CODE_WORKER_LOST,
            absl::StrCat("worker ", NodeOf(record), " ", how, "; check that machine and its log"),
            now_);
    Save(std::move(record));
  }

  v1::ConnectResponse& Send(const std::string& node) {
    return effects_.commands.emplace_back(Command{.node = node}).message;
  }

  void SendStart(const v1::JobRecord& record) {
    const v1::Job& job = record.job();
    v1::RankStart& start = *Send(NodeOf(record)).mutable_start();
    start.set_job_id(job.id());
    start.set_attempt(job.attempt());
    *start.mutable_spec() = job.spec();
    if (job.placements(0).has_gpu()) start.set_gpu(job.placements(0).gpu());
  }

  void SendStop(const std::string& node, const std::string& job_id, int attempt) {
    *Send(node).mutable_stop() = AttemptOf(job_id, attempt);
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
}

State Restore(std::vector<v1::JobRecord> jobs, const std::vector<v1::Hello>& nodes,
              absl::Duration grace, absl::Time now) {
  State state{.grace = grace};
  for (const v1::Hello& hello : nodes) {
    state.nodes[hello.name()] = {.hello = hello, .down_since = now};
  }
  for (v1::JobRecord& record : jobs) {
    // A node's own row may be missing if it joined while the disk was full.
    if (IsStarted(record.job())) {
      NodeRecord& node = state.nodes[NodeOf(record)];
      node.hello.set_name(NodeOf(record));
      node.down_since = now;
    }
    state.jobs.Put(std::move(record));
  }
  return state;
}

}  // namespace octet::server
