#include "kernels/cuda_plugin.h"

#include <dlfcn.h>

#include <filesystem>

#include "absl/strings/str_cat.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

struct Loaded {
  const CudaPlugin* plugin = nullptr;
  GpuStack::Component component{.name = "CUDA back end"};
};

Loaded Load() {
  Loaded loaded;
  std::error_code ignored;
  const fs::path programs = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  // Test programs sit one folder deeper than the others.
  for (const char* folder : {"../lib", "../../lib"}) {
    const fs::path path = (programs / folder / "liboctet_cuda.so").lexically_normal();
    if (!fs::exists(path, ignored)) continue;
    loaded.component.path = path;
    void* library = dlopen(path.c_str(), RTLD_NOW);
    void* entry = library == nullptr ? nullptr : dlsym(library, "OctetCudaPlugin");
    if (entry == nullptr) {
      loaded.component.problem = absl::StrCat("it does not load: ", dlerror());
      loaded.component.advice =
          "install cuBLAS and cuDNN 9.15.1 or later, and add their folders to LD_LIBRARY_PATH";
      return loaded;
    }
    loaded.plugin = reinterpret_cast<const CudaPlugin* (*)()>(entry)();
    loaded.component.version = OCTET_PLUGIN_VERSION;
    return loaded;
  }
  loaded.component.problem = "this build of Octet is for the CPU only";
  loaded.component.advice = "install the CUDA toolkit, 12.0 or later, and run scripts/build again";
  return loaded;
}

GpuStack ProbeEssentials(const Loaded& loaded) {
  GpuStack stack = loaded.plugin == nullptr ? GpuStack{} : loaded.plugin->probe();
  stack.components.insert(stack.components.begin(), loaded.component);
  return stack;
}

}  // namespace

GpuStack ProbeGpus() {
  const Loaded loaded = Load();
  GpuStack stack = ProbeEssentials(loaded);
  if (loaded.plugin != nullptr) stack.components.push_back(loaded.plugin->probe_nccl());
  return stack;
}

absl::StatusOr<std::unique_ptr<Backend>> OpenCudaBackend(const CudaOptions& options) {
  for (const GpuStack::Component& part : ProbeEssentials(Load()).components) {
    if (part.problem.empty()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(part.name, ": ", part.problem, "; ", part.advice));
  }
  return Load().plugin->open(options);
}

}  // namespace octet
