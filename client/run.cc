#include <thread>
#include <utility>

#include "client/cluster.h"
#include "client/commands.h"
#include "client/console.h"
#include "client/embedded_cluster.h"
#include "client/follow.h"
#include "client/interrupt.h"
#include "common/spec/reader.h"
#include "common/spec/spec.h"

namespace octet::client {
namespace {

bool MayUseGpu(const v1::JobSpec& spec) { return WithDefaults(spec).resources().device() != "cpu"; }

// Refuses a job that would wait for good, since no second worker will join.
absl::Status CheckPlaceable(const Cluster& cluster, const v1::JobSpec& spec) {
  if (spec.resources().device() != "cuda") return absl::OkStatus();
  OCTET_ASSIGN_OR_RETURN(const v1::ListNodesResponse list, cluster.Nodes());
  if (list.nodes().empty() || !list.nodes(0).gpus().empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "resources.device is cuda, but this machine has no usable GPU (" +
      list.nodes(0).gpu_problem() + "); see `octet doctor`, or set the device to cpu");
}

// Submits the job and shows its log and its progress until it has ended. `stop` is the cluster's.
absl::StatusOr<v1::Job> Train(const Cluster& cluster, const v1::JobSpec& spec,
                              std::stop_source& stop, Console& console) {
  OCTET_ASSIGN_OR_RETURN(const v1::SubmitJobResponse submitted, cluster.Submit(spec));
  const std::jthread log_reader([&] {
    const auto print = [&](const v1::StreamLogsResponse& batch) {
      for (const std::string& line : batch.lines()) console.Print(line);
    };
    // Whatever breaks this stream breaks the watch too, which reports it.
    cluster.ReadLog(submitted.job().id(), /*follow=*/true, print).IgnoreError();
  });

  bool is_training = false;
  const auto on_update = [&](const v1::WatchJobResponse& update) -> absl::Status {
    const v1::Job& job = update.job();
    if (job.state() == v1::JOB_STATE_QUEUED) return CheckPlaceable(cluster, spec);
    if (job.has_plan() && !std::exchange(is_training, true) && MayUseGpu(spec) &&
        !job.placements().empty() && !job.placements(0).has_gpu()) {
      console.Print("no usable GPU, so the job runs on the CPU; `octet doctor` says why");
    }
    ShowUpdate(update, console);
    return absl::OkStatus();
  };
  absl::StatusOr<v1::Job> ended = cluster.Watch(submitted.job(), on_update);
  if (!ended.ok()) stop.request_stop();
  return ended;
}

}  // namespace

absl::StatusOr<ExitStatus> Run(const Arguments& arguments) {
  OCTET_ASSIGN_OR_RETURN(const v1::JobSpec spec, LoadSpec(arguments.job, arguments.overrides));
  std::stop_source stop = CatchInterrupts();
  const EmbeddedCluster::Options options{
      .metrics_listen = arguments.metrics_listen, .use_gpus = MayUseGpu(spec), .stop = stop};
  OCTET_ASSIGN_OR_RETURN(const auto embedded, EmbeddedCluster::Start(options));
  OCTET_ASSIGN_OR_RETURN(
      const Cluster cluster,
      Cluster::Connect({.connection = embedded->connection(), .stop = stop.get_token()}));
  Console console;
  if (!arguments.metrics_listen.empty()) {
    console.Print("metrics at http://" + embedded->metrics_address() + "/metrics");
  }

  const absl::StatusOr<v1::Job> job = Train(cluster, spec, stop, console);
  if (job.ok()) return ReportOutcome(*job, arguments.json, console);
  OCTET_RETURN_IF_ERROR(embedded->CheckAlive());
  if (absl::IsCancelled(job.status()))
    return absl::CancelledError("interrupted; the job is stopped");
  return job.status();
}

}  // namespace octet::client
