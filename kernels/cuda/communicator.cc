#include "kernels/cuda/communicator.h"

#include <condition_variable>
#include <cstring>
#include <mutex>
#include <thread>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/nccl_library.h"
#include "kernels/cuda/wire.h"

namespace octet::cuda {
namespace {

using Clock = std::chrono::steady_clock;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

// NCCL's handles are left to the end of the process: destroying or aborting one can wait for ever
// on a peer that is gone.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Stream& compute, Membership membership)
      : compute_(compute), membership_(std::move(membership)) {
    int least = 0;
    int greatest = 0;
    cudaStream_t stream = nullptr;
    compute_.Check(cudaGetDevice(&ordinal_), "naming itself");
    compute_.Check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "creating a stream");
    // A collective that waits for room on this GPU keeps all other ranks waiting.
    compute_.Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest),
                   "creating a stream");
    stream_.reset(stream);
    backend_reached_ = MakeEvent(cudaEventDisableTiming);
    watchdog_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
  }

  absl::Status Join() {
    for (const Membership::Group& group : membership_.groups) {
      NcclLibrary::Comm comm = nullptr;
      if (group.ranks.size() > 1) {
        if (absl::Status status = Join(group, comm); !status.ok()) return status;
      }
      const std::lock_guard lock(mutex_);
      comms_.push_back(comm);
    }
    return WarmUp();
  }

  void FollowBackend() override {
    Record(backend_reached_.get(), compute_.get());
    compute_.Check(cudaStreamWaitEvent(stream_.get(), backend_reached_.get()), "ordering streams");
  }
  Ticket Mark() override {
    const size_t index = last_ticket_ - reached_ticket_;
    if (index == marks_.size()) marks_.push_back(MakeEvent(cudaEventDisableTiming));
    Record(marks_[index].get(), stream_.get());
    return ++last_ticket_;
  }
  void Await(Ticket ticket) override {
    if (ticket <= reached_ticket_) return;
    compute_.Check(cudaStreamWaitEvent(compute_.get(), marks_[ticket - reached_ticket_ - 1].get()),
                   "ordering streams");
  }
  absl::Status Synchronize() override {
    compute_.Check(cudaStreamSynchronize(stream_.get()), "running collectives");
    reached_ticket_ = last_ticket_;
    // NCCL may end a kernel that has failed, as if it were done.
    const std::lock_guard lock(mutex_);
    if (const std::string problem = AsyncProblem(); !problem.empty()) GiveUp(problem);
    return compute_.status();
  }

  void AllGather(int group, const void* send, void* receive, int64_t bytes) override {
    Collective([&] {
      Check(nccl_->all_gather(send, receive, bytes, NcclLibrary::kBytes, comms_[group],
                              stream_.get()));
    });
  }
  void AllToAll(int group, const void* send, int64_t stride, void* receive,
                int64_t bytes) override {
    Collective([&] {
      Check(nccl_->group_start());
      for (int peer = 0; peer < std::ssize(membership_.groups[group].ranks); ++peer) {
        Check(nccl_->send(static_cast<const char*>(send) + peer * stride, bytes,
                          NcclLibrary::kBytes, peer, comms_[group], stream_.get()));
        Check(nccl_->recv(static_cast<char*>(receive) + peer * bytes, bytes, NcclLibrary::kBytes,
                          peer, comms_[group], stream_.get()));
      }
      Check(nccl_->group_end());
    });
  }
  void SendAndReceive(int group, std::span<const PeerMessage> sent,
                      std::span<const PeerMessage> received) override {
    Collective([&] {
      Check(nccl_->group_start());
      for (const auto& [peer, data, bytes] : sent)
        Check(nccl_->send(data, bytes, NcclLibrary::kBytes, peer, comms_[group], stream_.get()));
      for (const auto& [peer, data, bytes] : received)
        Check(nccl_->recv(data, bytes, NcclLibrary::kBytes, peer, comms_[group], stream_.get()));
      Check(nccl_->group_end());
    });
  }

  void Pack(const PackArgs& args) override {
    cuda::Pack(stream_.get(), args);
    compute_.Check(cudaGetLastError(), "launching Pack");
  }
  void Unpack(const UnpackArgs& args) override {
    cuda::Unpack(stream_.get(), args);
    compute_.Check(cudaGetLastError(), "launching Unpack");
  }

  std::vector<float> TakeSeconds() override {
    const std::lock_guard lock(mutex_);
    std::vector<float> seconds(launched_);
    for (size_t i = 0; i < launched_; ++i) {
      compute_.Check(cudaEventElapsedTime(&seconds[i], spans_[i].begin.get(), spans_[i].end.get()),
                     "timing");
      seconds[i] /= 1000;
    }
    launched_ = ended_ = 0;
    running_since_.reset();
    return seconds;
  }

 private:
  struct Span {
    Event begin;
    Event end;
  };

  Event MakeEvent(unsigned flags) {
    cudaEvent_t event = nullptr;
    compute_.Check(cudaEventCreateWithFlags(&event, flags), "creating an event");
    return Event(event);
  }
  void Record(cudaEvent_t event, cudaStream_t stream) {
    compute_.Check(cudaEventRecord(event, stream), "recording an event");
  }

  absl::Status Join(const Membership::Group& group, NcclLibrary::Comm& comm) {
    if (!NcclLibrary::Get().ok()) return NcclLibrary::Get().status();
    if (nccl_ == nullptr) nccl_ = &*NcclLibrary::Get();
    const std::string key = "nccl/" + group.name;
    NcclLibrary::UniqueId id{};
    if (group.index == 0) {
      Check(nccl_->get_unique_id(&id));
      membership_.store->Set(key, {id.begin(), id.end()});
    } else {
      const std::optional<std::string> bytes = membership_.store->Get(key, membership_.timeout);
      if (!bytes || bytes->size() != id.size()) {
        return absl::UnavailableError(
            absl::StrCat("rank ", group.ranks[0], " did not join in time"));
      }
      std::memcpy(id.data(), bytes->data(), id.size());
    }
    Watched([&] {
      Check(nccl_->comm_init_rank(&comm, static_cast<int>(group.ranks.size()), id, group.index));
    });
    return absl::OkStatus();
  }

  // NCCL sets up its buffers for a peer or an algorithm when it first needs them. That must come
  // before the engine takes what is free.
  absl::Status WarmUp() {
    constexpr int64_t kBytes = 64 << 20;
    void* memory = nullptr;
    if (!compute_.Check(cudaMalloc(&memory, 2 * kBytes), "connecting")) return compute_.status();
    const Owned<void*, cudaFree> buffer(memory);
    void* const receive = static_cast<char*>(memory) + kBytes;
    for (int group = 0; group < std::ssize(comms_); ++group) {
      if (comms_[group] == nullptr) continue;
      const int64_t members = std::ssize(membership_.groups[group].ranks);
      for (const int64_t bytes : {int64_t{16}, kBytes / members / 16 * 16}) {
        AllGather(group, memory, receive, bytes);
        AllToAll(group, memory, bytes, receive, bytes);
      }
    }
    absl::Status status = Synchronize();
    TakeSeconds();
    return status;
  }

  void Collective(const std::function<void()>& launch) {
    if (!compute_.status().ok()) return;
    if (launched_ == spans_.size()) {
      Span span = {MakeEvent(cudaEventDefault), MakeEvent(cudaEventDefault)};
      const std::lock_guard lock(mutex_);
      spans_.push_back(std::move(span));
    }
    Record(spans_[launched_].begin.get(), stream_.get());
    Watched(launch);
    Record(spans_[launched_].end.get(), stream_.get());
    const std::lock_guard lock(mutex_);
    ++launched_;
  }

  // NCCL connects to a peer inside the first call that needs it, and waits for it there.
  void Watched(const std::function<void()>& call) {
    std::unique_lock lock(mutex_);
    calling_since_ = Clock::now();
    lock.unlock();
    call();
    lock.lock();
    calling_since_.reset();
  }

  void Check(NcclLibrary::Result result) const {
    if (result != 0) GiveUp("NCCL failed: " + nccl_->Describe(result));
  }
  void GiveUp(const std::string& problem) const {
    membership_.give_up(absl::UnavailableError(problem));
  }

  std::string AsyncProblem() const {
    for (const NcclLibrary::Comm comm : comms_) {
      NcclLibrary::Result error = 0;
      if (comm != nullptr) nccl_->comm_get_async_error(comm, &error);
      if (error != 0) return "NCCL failed: " + nccl_->Describe(error);
    }
    return "";
  }

  void Watch(const std::stop_token& stop) {
    cudaSetDevice(ordinal_);
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex_);
    while (!stopped.wait_for(lock, stop, std::chrono::milliseconds(200),
                             [&] { return stop.stop_requested(); })) {
      for (; ended_ < launched_ && cudaEventQuery(spans_[ended_].end.get()) == cudaSuccess;
           ++ended_) {
        running_since_.reset();
      }
      if (ended_ < launched_) {
        if (!running_since_ && cudaEventQuery(spans_[ended_].begin.get()) == cudaSuccess) {
          running_since_ = Clock::now();
        }
        if (const std::string problem = AsyncProblem(); !problem.empty()) GiveUp(problem);
      }
      for (const std::optional<Clock::time_point>& since : {running_since_, calling_since_}) {
        if (!since || Clock::now() - *since < membership_.timeout) continue;
        GiveUp(absl::StrCat("a collective did not end in ", membership_.timeout.count() / 1000,
                            " seconds"));
      }
    }
  }

  Stream& compute_;
  const Membership membership_;
  int ordinal_ = 0;
  const NcclLibrary* nccl_ = nullptr;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Event backend_reached_;
  // The events of the tickets after `reached_ticket_`, then spare ones.
  std::vector<Event> marks_;
  Ticket reached_ticket_ = 0;
  Ticket last_ticket_ = 0;

  // Guards changes to what follows, which the watchdog reads.
  std::mutex mutex_;
  std::vector<NcclLibrary::Comm> comms_;
  // Of the collectives since TakeSeconds, then spare ones.
  std::vector<Span> spans_;
  size_t launched_ = 0;
  size_t ended_ = 0;
  std::optional<Clock::time_point> running_since_;
  std::optional<Clock::time_point> calling_since_;
  std::jthread watchdog_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Communicator>> Connect(Stream& compute,
                                                      const Membership& membership) {
  auto communicator = std::make_unique<NcclCommunicator>(compute, membership);
  if (absl::Status status = communicator->Join(); !status.ok()) return status;
  return communicator;
}

}  // namespace octet::cuda
