#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/status.h"
#include "server/state.h"

// The coordinator's decisions. Nothing here has a thread, a clock, randomness or I/O: the same
// state, event and time always give the same new state and effects.
namespace octet::server {

// How long the answer of a preview or a benchmark is kept.
inline constexpr absl::Duration kTaskLinger = absl::Minutes(10);

struct Submitted {
  v1::JobSpec spec;
  std::string request_id;
  // The id to give the job if it is new.
  std::string job_id;
  v1::Task task;
};

struct CancelRequested {
  std::string job_id;
};

struct DeleteRequested {
  std::string job_id;
};

struct DrainRequested {
  std::string node;
  // False undrains it.
  bool drained = true;
};

struct WorkerConnected {
  v1::Hello hello;
};

struct WorkerReported {
  std::string node;
  v1::ReportBatch batch;
};

struct StoreCalled {
  std::string node;
  v1::StoreCall call;
};

struct WorkerLeaving {
  std::string node;
};

struct WorkerDisconnected {
  std::string node;
};

struct TimePassed {};

using Event =
    std::variant<Submitted, CancelRequested, DeleteRequested, DrainRequested, WorkerConnected,
                 WorkerReported, StoreCalled, WorkerLeaving, WorkerDisconnected, TimePassed>;

struct Command {
  std::string node;
  v1::ConnectResponse message;
};

// What one batch of reports adds to a job's history.
struct History {
  std::string job_id;
  std::vector<v1::StepReport> steps;
  int64_t first_line = 0;
  std::vector<std::string> lines;
};

// What an event asks of the world. The changes are stored first, and the commands sent after.
struct Effects {
  // The jobs that changed or were deleted, by id, each as it was before; unset for a new one.
  std::map<std::string, std::optional<v1::JobRecord>> jobs_before;
  // The nodes that were described anew or forgotten.
  std::vector<std::string> changed_nodes;
  // The node that was drained or undrained.
  std::string toggled_node;
  History history;
  std::vector<Command> commands;
  // The job that a submit or a cancel was about.
  std::string job_id;
};

// Moves the state on by one event. An event that is refused changes nothing.
absl::StatusOr<Effects> Apply(State& state, const Event& event, absl::Time now);

// Takes back an event's changes to jobs and to draining, when they could not be stored.
void Undo(State& state, const Effects& effects);

// The state of a coordinator that starts now: every worker has the grace period to return.
State Restore(std::vector<v1::JobRecord> jobs, std::vector<NodeRecord> nodes, absl::Duration grace,
              absl::Time now);

}  // namespace octet::server
