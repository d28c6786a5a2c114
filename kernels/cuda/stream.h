#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <functional>
#include <memory>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace octet::cuda {

// Owns a library's handle.
template <auto kDestroy>
struct Destroyer {
  template <typename T>
  void operator()(T* handle) const {
    kDestroy(handle);
  }
};
template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

// A CUDA stream with its copies, its timing marks and its first failure.
class Stream {
 public:
  Stream();

  cudaStream_t get() const { return stream_.get(); }
  const absl::Status& status() const { return status_; }

  void Fail(std::string_view doing, std::string_view reason);
  // Returns whether `result` is success.
  bool Check(cudaError_t result, std::string_view doing);

  absl::Status Synchronize();
  // Returns once the bytes are in pinned memory, so the host runs ahead of the device.
  void Upload(const void* host, int64_t bytes, void* device);
  absl::Status Download(const void* device, int64_t bytes, void* host);

  // Waits for `work`, which launches on this stream, and returns the seconds that it took.
  double Time(const std::function<void()>& work);
  void Mark();
  absl::StatusOr<std::vector<double>> TakeIntervals();

 private:
  using Event = Owned<cudaEvent_t, cudaEventDestroy>;

  struct PinnedSlot {
    Owned<void*, cudaFreeHost> memory;
    Event free_again;
  };
  static constexpr int64_t kSlotBytes = 4 << 20;

  Event MakeEvent(unsigned flags);
  Event Now();
  double SecondsBetween(const Event& begin, const Event& end);

  absl::Status status_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::array<PinnedSlot, 4> slots_;
  size_t next_slot_ = 0;
  std::vector<Event> marks_;
};

}  // namespace octet::cuda
