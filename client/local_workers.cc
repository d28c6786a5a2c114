#include "client/local_workers.h"

#include <algorithm>
#include <map>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/cores.h"
#include "common/probe.h"
#include "common/spec/spec.h"

namespace octet::client {
namespace {

constexpr std::chrono::milliseconds kPollPause{10};

// Of the most that are of one model, since a job never mixes models.
std::vector<int> LikeGpus(const google::protobuf::RepeatedPtrField<v1::Gpu>& gpus) {
  std::map<std::string, std::vector<int>> models;
  for (const v1::Gpu& gpu : gpus) models[gpu.name()].push_back(gpu.ordinal());
  std::vector<int> most;
  for (auto& [name, ordinals] : models) {
    if (ordinals.size() > most.size()) most = std::move(ordinals);
  }
  return most;
}

// As a worker would number them. Whatever is wrong with them, the workers report.
std::vector<int> UsableGpus(int ranks_per_gpu) {
  const v1::Probe probe = ProbeMachine().value_or(v1::Probe());
  std::vector<int> slots;
  for (const v1::Component& part : probe.components()) {
    if (!part.problem().empty()) return slots;
  }
  for (const int ordinal : LikeGpus(probe.gpus())) {
    for (int copy = 0; copy < ranks_per_gpu; ++copy) {
      slots.push_back(ordinal * ranks_per_gpu + copy);
    }
  }
  return slots;
}

absl::Status CheckEnoughGpus(int ranks, int gpus) {
  if (gpus == 0 || ranks <= gpus) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the job has ", ranks, " ranks, but this machine has ", gpus,
                   gpus == 1 ? " usable GPU" : " usable GPUs of one model",
                   "; lower resources.ranks or --workers, or set resources.device to cpu"));
}

}  // namespace

bool MayUseGpu(const v1::JobSpec& spec) { return WithDefaults(spec).resources().device() != "cpu"; }

absl::StatusOr<std::vector<std::vector<std::string>>> PlanWorkers(const v1::JobSpec& spec,
                                                                  const Arguments& arguments) {
  const int workers = arguments.workers;
  // A single worker finds the GPUs itself, which spares a second slow start of the driver.
  const std::vector<int> gpus =
      workers > 1 && MayUseGpu(spec) ? UsableGpus(arguments.ranks_per_gpu) : std::vector<int>();
  const int gpu_count = static_cast<int>(gpus.size());
  const int ranks =
      spec.resources().has_ranks() ? spec.resources().ranks() : std::max(workers, gpu_count);
  if (ranks < workers) {
    return absl::InvalidArgumentError(absl::StrCat("--workers is ", workers,
                                                   ", but resources.ranks is ", ranks,
                                                   "; every worker needs a rank"));
  }
  OCTET_RETURN_IF_ERROR(CheckEnoughGpus(ranks, gpu_count));

  std::vector<std::vector<std::string>> plan;
  auto next_gpu = gpus.begin();
  for (int index = 0; index < workers; ++index) {
    const int share = ranks / workers + (index < ranks % workers ? 1 : 0);
    std::vector<std::string>& flags = plan.emplace_back();
    flags = {"--cpu-slots",          absl::StrCat(share),
             "--cpu-threads",        absl::StrCat(std::max(1, UsableCores() / ranks) * share),
             "--test-ranks-per-gpu", absl::StrCat(arguments.ranks_per_gpu)};
    if (!MayUseGpu(spec)) flags.emplace_back("--no-gpus");
    if (gpus.empty()) continue;
    flags.insert(flags.end(), {"--gpus", absl::StrJoin(next_gpu, next_gpu + share, ",")});
    next_gpu += share;
  }
  return plan;
}

absl::StatusOr<int> AwaitWorkers(const Cluster& cluster, const v1::JobSpec& spec, int workers) {
  OCTET_ASSIGN_OR_RETURN(v1::ListNodesResponse list, cluster.Nodes());
  while (list.nodes_size() < workers) {
    std::this_thread::sleep_for(kPollPause);
    OCTET_ASSIGN_OR_RETURN(list, cluster.Nodes());
  }
  int gpus = 0;
  for (const v1::Node& node : list.nodes()) gpus += static_cast<int>(LikeGpus(node.gpus()).size());
  if (gpus == 0 && spec.resources().device() == "cuda") {
    return absl::FailedPreconditionError(
        "resources.device is cuda, but this machine has no usable GPU (" +
        list.nodes(0).gpu_problem() + "); see `octet doctor`, or set the device to cpu");
  }
  if (!spec.resources().has_ranks()) return std::max(gpus, workers);
  OCTET_RETURN_IF_ERROR(CheckEnoughGpus(spec.resources().ranks(), gpus));
  return spec.resources().ranks();
}

}  // namespace octet::client
