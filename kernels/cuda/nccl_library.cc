#include "kernels/cuda/nccl_library.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"

namespace octet::cuda {
namespace {

absl::Status Unusable(const std::string& reason) {
  return absl::FailedPreconditionError(absl::StrCat(
      "a job on several GPUs needs NCCL 2.13 or later, and ", reason,
      "; run: pip install --no-deps --target ~/nccl nvidia-nccl-cu", CUDART_VERSION / 1000,
      " && export LD_LIBRARY_PATH=~/nccl/nvidia/nccl/lib:$LD_LIBRARY_PATH"));
}

absl::StatusOr<NcclLibrary> Load() {
  void* library = dlopen("libnccl.so.2", RTLD_NOW);
  if (library == nullptr) return Unusable(absl::StrCat("it does not load: ", dlerror()));
  const char* missing = nullptr;
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) missing = name;
  };
  NcclLibrary nccl{};
  find(nccl.get_version, "ncclGetVersion");
  find(nccl.get_error_string, "ncclGetErrorString");
  find(nccl.get_last_error, "ncclGetLastError");
  find(nccl.get_unique_id, "ncclGetUniqueId");
  find(nccl.comm_init_rank, "ncclCommInitRank");
  find(nccl.comm_get_async_error, "ncclCommGetAsyncError");
  find(nccl.all_gather, "ncclAllGather");
  find(nccl.send, "ncclSend");
  find(nccl.recv, "ncclRecv");
  find(nccl.group_start, "ncclGroupStart");
  find(nccl.group_end, "ncclGroupEnd");
  if (missing != nullptr) return Unusable(absl::StrCat("the one that loads has no ", missing));

  int version = 0;
  nccl.get_version(&version);
  nccl.version = absl::StrCat(version / 10000, ".", version / 100 % 100, ".", version % 100);
  if (Dl_info info{}; dladdr(reinterpret_cast<void*>(nccl.get_version), &info) != 0) {
    nccl.path = info.dli_fname;
  }
  return nccl;
}

}  // namespace

const absl::StatusOr<NcclLibrary>& NcclLibrary::Get() {
  static const absl::StatusOr<NcclLibrary> library = Load();
  return library;
}

std::string NcclLibrary::Describe(Result result) const {
  const std::string details = get_last_error(nullptr);
  return absl::StrCat(get_error_string(result), details.empty() ? "" : ": ", details);
}

}  // namespace octet::cuda
