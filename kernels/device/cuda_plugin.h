#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/device/backend.h"

namespace octet {

struct CudaOptions {
  int ordinal = 0;
  // Where the fastest algorithm for each GEMM is remembered. Empty: nowhere.
  std::string cache_folder;
  // Takes the kernels of cards before Hopper on any card, so that they can be tested.
  bool as_older_card = false;
};

// The GPUs of this machine and the software between them and us.
struct GpuStack {
  struct Gpu {
    int ordinal = 0;
    std::string name;
    int64_t memory_bytes = 0;
    int compute_capability = 0;
    std::string pci_bus_id;
  };
  struct Component {
    std::string name;
    std::string version;
    std::string path;
    // Both empty when it is fit to use.
    std::string problem;
    std::string advice;
  };

  std::vector<Gpu> gpus;
  std::vector<Component> components;
};

// What liboctet_cuda.so exports, as the result of the C function OctetCudaPlugin.
struct CudaPlugin {
  GpuStack (*probe)();
  // Apart from the rest, because a job on one GPU neither needs nor loads it.
  GpuStack::Component (*probe_nccl)();
  absl::StatusOr<std::unique_ptr<Backend>> (*open)(const CudaOptions& options);
};

// These two load the plugin from the `lib` folder beside the program's own.
GpuStack ProbeGpus();
absl::StatusOr<std::unique_ptr<Backend>> OpenCudaBackend(const CudaOptions& options);

}  // namespace octet
