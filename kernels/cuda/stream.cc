#include "kernels/cuda/stream.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

namespace octet::cuda {

Stream::Stream() {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  stream_.reset(stream);
  for (PinnedSlot& slot : slots_) {
    void* memory = nullptr;
    Check(cudaMallocHost(&memory, kSlotBytes), "pinning host memory");
    slot.memory.reset(memory);
    slot.free_again = MakeEvent(cudaEventDisableTiming);
  }
}

Stream::Event Stream::MakeEvent(unsigned flags) {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return Event(event);
}

void Stream::Fail(std::string_view doing, std::string_view reason) {
  status_.Update(absl::InternalError("the GPU failed while " + std::string(doing) + ": " +
                                     std::string(reason)));
}

bool Stream::Check(cudaError_t result, std::string_view doing) {
  if (result != cudaSuccess) Fail(doing, cudaGetErrorString(result));
  return result == cudaSuccess;
}

absl::Status Stream::Synchronize() {
  Check(cudaStreamSynchronize(get()), "running kernels");
  return status_;
}

void Stream::Upload(const void* host, int64_t bytes, void* device) {
  for (int64_t done = 0; done < bytes && status_.ok(); done += kSlotBytes) {
    const int64_t count = std::min(kSlotBytes, bytes - done);
    const PinnedSlot& slot = slots_[next_slot_++ % slots_.size()];
    Check(cudaEventSynchronize(slot.free_again.get()), "running kernels");
    std::memcpy(slot.memory.get(), static_cast<const char*>(host) + done, count);
    Check(cudaMemcpyAsync(static_cast<char*>(device) + done, slot.memory.get(), count,
                          cudaMemcpyDefault, get()),
          "copying to it");
    Check(cudaEventRecord(slot.free_again.get(), get()), "copying to it");
  }
}

absl::Status Stream::Download(const void* device, int64_t bytes, void* host) {
  Check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDefault, get()), "running kernels");
  return Synchronize();
}

Stream::Event Stream::Now() {
  Event event = MakeEvent(cudaEventDefault);
  Check(cudaEventRecord(event.get(), get()), "timing");
  return event;
}

double Stream::SecondsBetween(const Event& begin, const Event& end) {
  float milliseconds = 0;
  Check(cudaEventSynchronize(end.get()), "running kernels");
  Check(cudaEventElapsedTime(&milliseconds, begin.get(), end.get()), "timing");
  return milliseconds / 1e3;
}

double Stream::Time(const std::function<void()>& work) {
  const Event begin = Now();
  work();
  return SecondsBetween(begin, Now());
}

void Stream::Mark() { marks_.push_back(Now()); }

absl::StatusOr<std::vector<double>> Stream::TakeIntervals() {
  const std::vector<Event> marks = std::exchange(marks_, {});
  std::vector<double> seconds;
  for (size_t i = 1; i < marks.size(); ++i)
    seconds.push_back(SecondsBetween(marks[i - 1], marks[i]));
  if (!status_.ok()) return status_;
  return seconds;
}

}  // namespace octet::cuda
