#include "client/execute.h"

#include <thread>
#include <utility>

#include "client/cluster.h"
#include "client/embedded_cluster.h"
#include "client/follow.h"
#include "client/interrupt.h"
#include "client/local_workers.h"
#include "client/render.h"
#include "common/job_state.h"
#include "common/task.h"

namespace octet::client {
namespace {

// Shows the job's log and its progress until it has ended. `stop` is the cluster's.
absl::StatusOr<v1::Job> Follow(const Cluster& cluster, const v1::Job& submitted,
                               std::stop_source& stop, Console& console) {
  const std::jthread log_reader([&] {
    const auto print = [&](const v1::StreamLogsResponse& batch) {
      for (const std::string& line : batch.lines()) console.Print(line);
    };
    // Whatever breaks this stream breaks the watch too, which reports it.
    cluster.ReadLog(submitted.id(), /*follow=*/true, print).IgnoreError();
  });

  ProgressView view(console);
  bool is_training = false;
  const auto on_update = [&](const v1::WatchJobResponse& update) {
    const v1::Job& job = update.job();
    if (job.has_plan() && !std::exchange(is_training, true) && MayUseGpu(job.spec()) &&
        !job.placements().empty() && !job.placements(0).has_gpu()) {
      console.Print("no usable GPU, so the job runs on the CPU; `octet doctor` says why");
    }
    view.Show(update);
    return absl::OkStatus();
  };
  absl::StatusOr<v1::Job> ended = cluster.Watch(submitted, on_update);
  if (!ended.ok()) stop.request_stop();
  return ended;
}

absl::StatusOr<v1::Job> FollowEmbedded(const EmbeddedCluster& embedded, int workers,
                                       v1::JobSpec spec, const v1::Task& task,
                                       std::stop_source& stop, Console& console) {
  OCTET_ASSIGN_OR_RETURN(
      const Cluster cluster,
      Cluster::Connect({.connection = embedded.connection(), .stop = stop.get_token()}));

  if (TakesSlots(task)) {
    OCTET_ASSIGN_OR_RETURN(const int ranks, AwaitWorkers(cluster, spec, workers));
    spec.mutable_resources()->set_ranks(ranks);
  }
  OCTET_ASSIGN_OR_RETURN(const v1::SubmitJobResponse submitted, cluster.Submit(spec, task));
  return Follow(cluster, submitted.job(), stop, console);
}

absl::Status Interrupted(const std::string& more = "") {
  return absl::CancelledError("interrupted; the job is stopped" + more);
}

void ShowSaveProblems(const EmbeddedCluster& embedded, Console& console,
                      const std::stop_token& stop) {
  const absl::StatusOr<Cluster> cluster =
      Cluster::Connect({.connection = embedded.connection(), .stop = stop});
  if (!cluster.ok()) return;
  const v1::ListJobsResponse list = cluster->Jobs().value_or(v1::ListJobsResponse());
  if (list.jobs().empty()) return;
  SaveProblemView problems(console);
  const auto show = [&](const v1::WatchJobResponse& update) {
    problems.Show(update.job());
    return absl::OkStatus();
  };
  cluster->Watch(list.jobs(0), show).IgnoreError();
}

// Returns the job only if it has ended meanwhile.
absl::StatusOr<v1::Job> SaveAndStop(EmbeddedCluster& embedded, Console& console) {
  console.ClearLive();
  console.Print("octet: saving first; interrupt again to stop at once");
  {
    const std::jthread reporter(
        [&](const std::stop_token& stop) { ShowSaveProblems(embedded, console, stop); });
    embedded.StopWorkers();
  }
  OCTET_ASSIGN_OR_RETURN(const Cluster cluster,
                         Cluster::Connect({.connection = embedded.connection()}));
  const v1::ListJobsResponse list = cluster.Jobs().value_or(v1::ListJobsResponse());
  if (list.jobs().empty()) return Interrupted();
  const v1::Job& job = list.jobs(0);
  if (IsFinal(job)) return job;
  return Interrupted(RenderSavedSteps(job) +
                     (job.has_checkpoint() ? "; the same command continues it" : ""));
}

absl::StatusOr<v1::Job> RunEmbedded(const Arguments& arguments, const v1::JobSpec& spec,
                                    const v1::Task& task, Console& console) {
  EmbeddedCluster::Options options{.metrics_listen = arguments.metrics_listen,
                                   .workers = {{"--no-gpus"}}};
  if (TakesSlots(task)) {
    OCTET_ASSIGN_OR_RETURN(options.workers, PlanWorkers(spec, arguments));
  }
  options.stop = CatchInterrupts();
  OCTET_ASSIGN_OR_RETURN(const auto embedded, EmbeddedCluster::Start(options));
  if (!arguments.metrics_listen.empty()) {
    console.Print("metrics at http://" + embedded->metrics_address() + "/metrics");
  }
  absl::StatusOr<v1::Job> job =
      FollowEmbedded(*embedded, arguments.workers, spec, task, options.stop, console);
  if (job.ok()) return job;
  OCTET_RETURN_IF_ERROR(embedded->CheckAlive());
  if (!absl::IsCancelled(job.status())) return job;
  if (!IsTraining(task)) return Interrupted();
  return SaveAndStop(*embedded, console);
}

absl::StatusOr<v1::Job> RunRemotely(const Arguments& arguments, const v1::JobSpec& spec,
                                    const v1::Task& task, Console& console) {
  std::stop_source stop = CatchInterrupts();
  OCTET_ASSIGN_OR_RETURN(
      const Cluster cluster,
      Cluster::Connect({.connection = arguments.connection, .stop = stop.get_token()}));
  OCTET_ASSIGN_OR_RETURN(const v1::SubmitJobResponse submitted, cluster.Submit(spec, task));
  absl::StatusOr<v1::Job> job = Follow(cluster, submitted.job(), stop, console);
  if (!absl::IsCancelled(job.status())) return job;
  // No list shows a task, so nobody else would cancel it.
  OCTET_ASSIGN_OR_RETURN(const Cluster again,
                         Cluster::Connect({.connection = arguments.connection}));
  OCTET_RETURN_IF_ERROR(again.Cancel(submitted.job().id()).status());
  return Interrupted();
}

}  // namespace

absl::StatusOr<v1::Job> TrainHere(const Arguments& arguments, const v1::JobSpec& spec,
                                  Console& console) {
  return RunEmbedded(arguments, spec, v1::Task(), console);
}

absl::StatusOr<v1::Job> RunTask(const Arguments& arguments, v1::JobSpec spec, const v1::Task& task,
                                Console& console) {
  if (!UsesCheckpoint(task)) spec.mutable_resources()->set_ranks(1);
  return arguments.names_server ? RunRemotely(arguments, spec, task, console)
                                : RunEmbedded(arguments, spec, task, console);
}

}  // namespace octet::client
