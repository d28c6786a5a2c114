#include "worker/daemon/gpus.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/child_process.h"
#include "common/printable.h"

namespace octet::worker {
namespace {

// A driver that has been idle takes some seconds for each GPU.
constexpr std::chrono::seconds kProbeTimeout(120);

absl::StatusOr<v1::Probe> RunProbe(const std::filesystem::path& rank_program) {
  OCTET_ASSIGN_OR_RETURN(Pipe output, Pipe::Create());
  OCTET_ASSIGN_OR_RETURN(
      const std::unique_ptr<ChildProcess> child,
      ChildProcess::Spawn({.program = rank_program,
                           .arguments = {"--probe"},
                           .descriptors = {{STDOUT_FILENO, output.write.get()}}}));
  output.write = Descriptor();
  // The answer is far smaller than a pipe's buffer, so it can be read afterwards.
  const std::optional<Exit> exit = child->WaitFor(kProbeTimeout);
  v1::Probe probe;
  if (exit && exit->status == 0 && probe.ParseFromFileDescriptor(output.read.get())) return probe;
  const std::string how = !exit               ? "hung"
                          : exit->status != 0 ? exit->ToString()
                                              : "gave an answer that cannot be read";
  return absl::InternalError(
      absl::StrCat("`octet-rank --probe` ", how, "; run `octet doctor` on that machine"));
}

}  // namespace

GpuOffer FindGpus(const std::filesystem::path& rank_program) {
  const absl::StatusOr<v1::Probe> probe = RunProbe(rank_program);
  if (!probe.ok()) return {.problem = Printable(std::string{probe.status().message()})};
  // Later problems tend to follow from the first.
  for (const v1::Component& part : probe->components()) {
    if (part.problem().empty()) continue;
    return {.problem = Printable(absl::StrCat(part.name(), ": ", part.problem(),
                                              part.advice().empty() ? "" : "; ", part.advice()))};
  }
  if (probe->gpus().empty()) {
    return {.problem = "the driver shows no GPU; check CUDA_VISIBLE_DEVICES"};
  }
  return {.gpus = {probe->gpus().begin(), probe->gpus().end()}};
}

GpuOffer Multiply(const GpuOffer& offer, int copies) {
  GpuOffer many{.problem = offer.problem};
  for (const v1::Gpu& gpu : offer.gpus) {
    for (int index = 0; index < copies; ++index) {
      v1::Gpu& copy = many.gpus.emplace_back(gpu);
      copy.set_ordinal(gpu.ordinal() * copies + index);
      copy.set_memory_bytes(gpu.memory_bytes() / copies);
    }
  }
  return many;
}

absl::StatusOr<GpuOffer> Select(const GpuOffer& offer, const std::vector<int>& ordinals) {
  GpuOffer chosen;
  for (const int ordinal : std::set<int>(ordinals.begin(), ordinals.end())) {
    const auto gpu = std::ranges::find(offer.gpus, ordinal, &v1::Gpu::ordinal);
    if (gpu == offer.gpus.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--gpus names GPU ", ordinal, ", which cannot train here; ",
                       offer.problem.empty() ? "see `octet doctor`" : offer.problem));
    }
    chosen.gpus.push_back(*gpu);
  }
  return chosen;
}

}  // namespace octet::worker
