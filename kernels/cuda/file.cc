#include "kernels/cuda/file.h"

#include <cufile.h>
#include <dlfcn.h>

#include <cerrno>
#include <cstdlib>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/copier.h"

namespace octet::cuda {
namespace {

absl::Status StatusOf(cudaError_t result) {
  if (result == cudaSuccess) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the GPU failed: ", cudaGetErrorString(result)));
}

absl::Status Reach(int ordinal, const Fence& fence) {
  const cudaError_t result = cudaSetDevice(ordinal);
  if (result != cudaSuccess || !fence) return StatusOf(result);
  return StatusOf(cudaEventSynchronize(static_cast<cudaEvent_t>(fence.get())));
}

class BufferedFile final : public DeviceFile {
 public:
  BufferedFile(int ordinal, int descriptor, DeviceMemory buffer, cudaStream_t stream,
               std::string reason)
      : ordinal_(ordinal),
        descriptor_(descriptor),
        buffer_(std::move(buffer)),
        stream_(stream),
        reason_(std::move(reason)) {}

  std::string WhyNoCuFile() const override { return reason_; }

  absl::Status Move(Direction direction, const Fence& after, void* device, int64_t bytes,
                    int64_t offset) override {
    if (absl::Status status = Reach(ordinal_, after); !status.ok()) return status;
    return MoveThroughBuffer(
        descriptor_, direction, buffer_.get(), bytes, offset, [&](int64_t done, int64_t count) {
          void* target = static_cast<char*>(device) + done;
          void* source = buffer_.get();
          if (direction == Direction::kFromDevice) std::swap(target, source);
          const cudaError_t result =
              cudaMemcpyAsync(target, source, count, cudaMemcpyDefault, stream_.get());
          return StatusOf(result == cudaSuccess ? cudaStreamSynchronize(stream_.get()) : result);
        });
  }

 private:
  int ordinal_;
  int descriptor_;
  DeviceMemory buffer_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::string reason_;
};

class CuFile final : public DeviceFile {
 public:
  static absl::StatusOr<std::unique_ptr<DeviceFile>> Open(int ordinal, int descriptor) {
    const char* setting = std::getenv("OCTET_CUFILE");
    if (setting != nullptr && std::string_view(setting) == "OFF")
      return absl::UnavailableError("OCTET_CUFILE is OFF");
    void* library = dlopen("libcufile.so.0", RTLD_NOW);
    if (library == nullptr) return absl::UnavailableError("libcufile.so.0 does not load");
    const auto find = [&]<typename Function>(Function*& function, const char* name) {
      function = reinterpret_cast<Function*>(dlsym(library, name));
      return function != nullptr;
    };
    auto file = std::make_unique<CuFile>();
    file->ordinal_ = ordinal;
    decltype(cuFileHandleRegister)* enroll = nullptr;
    CUfileDescr_t description = {.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD,
                                 .handle = {.fd = descriptor}};
    CUfileHandle_t handle = nullptr;
    if (!find(enroll, "cuFileHandleRegister") || !find(file->withdraw_, "cuFileHandleDeregister") ||
        !find(file->read_, "cuFileRead") || !find(file->write_, "cuFileWrite") ||
        !find(file->close_, "cuFileDriverClose_v2")) {
      return absl::UnavailableError("libcufile.so.0 is too old");
    }
    if (const CUfileOpError error = enroll(&handle, &description).err; error != CU_FILE_SUCCESS) {
      return absl::UnavailableError(
          absl::StrCat("cuFile refuses the file: ", cufileop_status_error(error)));
    }
    file->handle_ = handle;
    void* trial = nullptr;
    absl::Status status = StatusOf(cudaMalloc(&trial, kAlignment));
    if (status.ok()) status = file->Move(Direction::kFromDevice, {}, trial, kAlignment, 0);
    cudaFree(trial);
    if (!status.ok())
      return absl::UnavailableError(absl::StrCat("cuFile cannot write: ", status.message()));
    return file;
  }

  ~CuFile() override {
    if (handle_ != nullptr) withdraw_(handle_);
    if (close_ != nullptr) close_();
  }

  std::string WhyNoCuFile() const override { return ""; }

  absl::Status Move(Direction direction, const Fence& after, void* device, int64_t bytes,
                    int64_t offset) override {
    if (absl::Status status = Reach(ordinal_, after); !status.ok()) return status;
    const int64_t moved = direction == Direction::kToDevice
                              ? read_(handle_, device, bytes, offset, 0)
                              : write_(handle_, device, bytes, offset, 0);
    if (moved == bytes) return absl::OkStatus();
    if (moved >= -1) return DiskError(moved == -1 ? errno : EIO);
    return absl::InternalError(absl::StrCat("cuFile's error ", -moved));
  }

 private:
  int ordinal_ = 0;
  CUfileHandle_t handle_ = nullptr;
  decltype(cuFileHandleDeregister)* withdraw_ = nullptr;
  decltype(cuFileRead)* read_ = nullptr;
  decltype(cuFileWrite)* write_ = nullptr;
  CUfileError_t (*close_)() = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceFile>> OpenFile(int ordinal, int descriptor) {
  absl::StatusOr<std::unique_ptr<DeviceFile>> file = CuFile::Open(ordinal, descriptor);
  if (file.ok()) return file;
  cudaGetLastError();
  absl::StatusOr<DeviceMemory> buffer = AllocatePinned(ordinal, DeviceFile::kBufferBytes);
  if (!buffer.ok()) return buffer.status();
  cudaStream_t stream = nullptr;
  const cudaError_t result = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (result != cudaSuccess) return StatusOf(result);
  return std::make_unique<BufferedFile>(ordinal, descriptor, *std::move(buffer), stream,
                                        std::string(file.status().message()));
}

}  // namespace octet::cuda
