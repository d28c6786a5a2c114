#include "common/probe.h"

#include <sys/mman.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "common/child_process.h"

namespace octet {
namespace {

// A driver that has been idle takes some seconds for each GPU.
constexpr std::chrono::seconds kProbeTimeout{120};

}  // namespace

absl::StatusOr<v1::Probe> ProbeMachine() {
  OCTET_ASSIGN_OR_RETURN(const std::filesystem::path rank, FindSiblingProgram("octet-rank"));
  const Descriptor answer(memfd_create("probe", MFD_CLOEXEC));
  if (answer.get() < 0) return FileError("create", "a file in memory");
  const ChildProcess::Options options{
      .program = rank, .arguments = {"--probe"}, .descriptors = {{STDOUT_FILENO, answer.get()}}};
  OCTET_ASSIGN_OR_RETURN(const std::unique_ptr<ChildProcess> child, ChildProcess::Spawn(options));

  const std::optional<Exit> exit = child->WaitFor(kProbeTimeout);
  v1::Probe probe;
  lseek(answer.get(), 0, SEEK_SET);
  if (exit && exit->status == 0 && probe.ParseFromFileDescriptor(answer.get())) return probe;
  const std::string how = !exit               ? "hung"
                          : exit->status != 0 ? exit->ToString()
                                              : "gave an answer that cannot be read";
  return absl::InternalError(
      absl::StrCat(rank.string(), " --probe ", how,
                   "; check the driver with nvidia-smi, and the program's libraries with ldd"));
}

}  // namespace octet
