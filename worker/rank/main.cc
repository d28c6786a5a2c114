// octet-rank: the engine. A worker starts it; proto/octet/v1/rank.proto has their protocol.

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "common/confinement.h"
#include "common/files.h"
#include "common/log_format.h"
#include "common/task.h"
#include "common/version.h"
#include "kernels/cpu/backend.h"
#include "kernels/device/cuda_plugin.h"
#include "worker/host/transport.h"
#include "worker/hub/hub_settings.h"
#include "worker/job/job.h"
#include "worker/rank/lifeline.h"
#include "worker/rank/task.h"
#include "worker/rank/worker_socket.h"

namespace octet {
namespace {

constexpr int kWorkerSocket = 3;

int Probe() {
  const GpuStack stack = ProbeGpus();
  v1::Probe probe;
  for (const GpuStack::Gpu& found : stack.gpus) {
    v1::Gpu& gpu = *probe.add_gpus();
    gpu.set_ordinal(found.ordinal);
    gpu.set_name(found.name);
    gpu.set_memory_bytes(found.memory_bytes);
    gpu.set_compute_capability(found.compute_capability);
    gpu.set_pci_bus_id(found.pci_bus_id);
  }
  for (const GpuStack::Component& found : stack.components) {
    v1::Component& component = *probe.add_components();
    component.set_name(found.name);
    component.set_version(found.version);
    component.set_path(found.path);
    component.set_problem(found.problem);
    component.set_advice(found.advice);
  }
  *probe.mutable_rdma() = DescribeRdma(InspectRdma());
  return probe.SerializeToFileDescriptor(STDOUT_FILENO) ? 0 : 1;
}

int Serve() {
  Signals signals;
  WorkerSocket socket(kWorkerSocket, signals);
  const std::optional<v1::RankStart> start = socket.Start();
  if (!start) {
    std::fputs("octet-rank is started by octet-worker. To train, use: octet run JOB\n", stderr);
    return 2;
  }
  spdlog::set_default_logger(spdlog::stderr_logger_mt("rank"));
  SetLogPattern("%v");
  const HubSettings hub = HubSettings::FromEnvironment();
  Confinement::OfThisProcess() =
      Confinement({start->allowed_folders().begin(), start->allowed_folders().end()},
                  {CacheFolder(), hub.cache, hub.token_file});
  const EventFn emit = [&](const v1::RankEvent& event) { socket.Emit(event); };
  StartLifeline(signals, emit);
  // A file that passes its size limit is then a failed write, as on a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  v1::RankEvent event;
  *event.mutable_result() = IsTraining(start->task()) ? RunJob(*start, emit, &socket, &signals)
                                                      : RunTask(*start, emit, socket, signals);
  emit(event);
  // The socket's thread, and NCCL's, are still running.
  _exit(event.result().has_failure() ? 1 : 0);
}

}  // namespace
}  // namespace octet

int main(int argc, char** argv) {
  const std::string_view flag = argc > 1 ? argv[1] : "";
  if (flag == "--probe") return octet::Probe();
  if (flag == "--version") return std::printf("octet-rank %s\n", octet::Version()) < 0;

  octet::HoldStopSignals();
  // By its own name, which process lists then keep showing.
  if (octet::SetCpuEnvironment()) execv(argv[0], argv);
  return octet::Serve();
}
