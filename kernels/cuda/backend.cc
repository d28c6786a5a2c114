#include "kernels/cuda/backend.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/communicator.h"
#include "kernels/cuda/copier.h"
#include "kernels/cuda/file.h"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/launch.h"

namespace octet::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(const cudaDeviceProp& card, const CudaOptions& options)
      : ordinal_(options.ordinal),
        can_pack_(CanPackAttention(card.major * 10) && !options.as_older_card),
        copier_(stream_),
        gemms_(stream_, AlgorithmCache(options.cache_folder, card.name)),
        attention_(stream_),
        launch_{stream_.get(), card.multiProcessorCount,
                nullptr,       &gemms_,
                &attention_,   card.major == 9 && !options.as_older_card} {
    size_t free = 0;
    size_t total = 0;
    stream_.Check(cudaMemGetInfo(&free, &total), "counting its memory");
    // No more than an idle card is taken to have, so that a plan made without opening it holds.
    free = std::min<size_t>(free, total - kContextBytes);
    device_ = {card.name, card.major * 10 + card.minor, static_cast<int64_t>(free)};
  }

  const DeviceInfo& device() const override { return device_; }

  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) override {
    void* memory = nullptr;
    if (const cudaError_t result = cudaMalloc(&memory, bytes); result != cudaSuccess) {
      cudaGetLastError();
      return absl::UnavailableError(absl::StrCat("cannot allocate ", bytes >> 20, " MiB on the ",
                                                 device_.name, ": ", cudaGetErrorString(result)));
    }
    return DeviceMemory(memory, cudaFree);
  }

  absl::StatusOr<DeviceMemory> AllocateHost(int64_t bytes) override {
    return AllocatePinned(ordinal_, bytes);
  }

  int64_t WorkspaceBytes(const OpLimits& limits) const override {
    return cuda::WorkspaceBytes(limits, can_pack_);
  }

  void Prepare(const OpLimits& limits, void* workspace) override {
    gemms_.Prepare(limits.deterministic, workspace);
    char* scratch = static_cast<char*>(workspace) + kGemmWorkspaceBytes;
    launch_.scratch = scratch;
    launch_.deterministic = limits.deterministic;
    attention_.Prepare(limits, {limits, can_pack_}, scratch + ScratchBytes(limits));
  }

  void Launch(const OpCall& call) override {
    const bool known = Kernels::Run(launch_, call);
    const cudaError_t result = cudaGetLastError();
    if (known && result == cudaSuccess) return;
    stream_.Fail(absl::StrCat("launching ", call.name),
                 known ? cudaGetErrorString(result) : "that op has no CUDA kernel");
  }

  void Upload(const void* host, int64_t bytes, void* device) override {
    stream_.Upload(host, bytes, device);
  }
  absl::Status Download(const void* device, int64_t bytes, void* host) override {
    return stream_.Download(device, bytes, host);
  }
  absl::Status Synchronize() override {
    copier_.Synchronize();
    return stream_.Synchronize();
  }

  Fence Copy(const CopyArgs& args) override { return copier_.Copy(args); }
  Fence Now() override { return copier_.Now(); }
  void Await(const Fence& fence) override { copier_.Await(fence); }
  absl::StatusOr<std::unique_ptr<DeviceFile>> OpenFile(int descriptor) override {
    return cuda::OpenFile(ordinal_, descriptor);
  }
  absl::StatusOr<std::unique_ptr<Communicator>> Connect(const Membership& membership) override {
    const int64_t before = FreeBytes();
    absl::StatusOr<std::unique_ptr<Communicator>> communicator = cuda::Connect(stream_, membership);
    device_.collective_bytes = before - FreeBytes();
    return communicator;
  }
  void Mark() override { stream_.Mark(); }
  absl::StatusOr<std::vector<double>> TakeIntervals() override { return stream_.TakeIntervals(); }

 private:
  int64_t FreeBytes() {
    size_t free = 0;
    size_t total = 0;
    stream_.Check(cudaMemGetInfo(&free, &total), "counting its memory");
    return static_cast<int64_t>(free);
  }

  int ordinal_;
  bool can_pack_;
  Stream stream_;
  Copier copier_;
  Gemms gemms_;
  AttentionRunner attention_;
  cuda::Launch launch_;
  DeviceInfo device_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const CudaOptions& options) {
  cudaDeviceProp card{};
  cudaError_t result = cudaSetDevice(options.ordinal);
  if (result == cudaSuccess) result = cudaGetDeviceProperties(&card, options.ordinal);
  if (result != cudaSuccess) {
    return absl::UnavailableError(
        absl::StrCat("cannot open GPU ", options.ordinal, ": ", cudaGetErrorString(result)));
  }
  std::unique_ptr<Backend> backend = std::make_unique<CudaBackend>(card, options);
  if (absl::Status status = backend->Synchronize(); !status.ok()) return status;
  return backend;
}

}  // namespace octet::cuda
