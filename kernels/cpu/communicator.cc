#include "kernels/cpu/communicator.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "kernels/cpu/gloo_group.h"
#include "kernels/cpu/wire.h"

namespace octet::cpu {
namespace {

class GlooCommunicator final : public Communicator {
 public:
  GlooCommunicator(std::vector<GlooGroup> groups, std::shared_ptr<std::atomic<bool>> broken)
      : groups_(std::move(groups)), broken_(std::move(broken)) {}
  ~GlooCommunicator() override {
    Enqueue(nullptr);
    thread_.join();
  }

  // The CPU's ops are done when they return.
  void FollowBackend() override {}
  Ticket Mark() override { return queued_; }
  void Await(Ticket ticket) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return done_ >= ticket; });
  }
  absl::Status Synchronize() override {
    Await(queued_);
    return status_;
  }

  void AllGather(int group, const void* send, void* receive, int64_t bytes) override {
    AllToAll(group, send, 0, receive, bytes);
  }
  void AllToAll(int group, const void* send, int64_t stride, void* receive,
                int64_t bytes) override {
    std::vector<PeerMessage> sent;
    std::vector<PeerMessage> received;
    // Each member starts with another, so that they do not all send to the first.
    for (int distance = 1; distance <= groups_[group].size(); ++distance) {
      const int peer = (groups_[group].index() + distance) % groups_[group].size();
      sent.push_back({peer, static_cast<char*>(const_cast<void*>(send)) + peer * stride, bytes});
      received.push_back({peer, static_cast<char*>(receive) + peer * bytes, bytes});
    }
    SendAndReceive(group, sent, received);
  }
  void SendAndReceive(int group, std::span<const PeerMessage> sent,
                      std::span<const PeerMessage> received) override {
    Enqueue([this, group, out = std::vector(sent.begin(), sent.end()),
             in = std::vector(received.begin(), received.end())] {
      Exchange(groups_[group], out, in);
    });
  }
  void Pack(const PackArgs& args) override {
    Enqueue([args] { cpu::Pack(args); });
  }
  void Unpack(const UnpackArgs& args) override {
    Enqueue([args] { cpu::Unpack(args); });
  }
  std::vector<float> TakeSeconds() override { return std::exchange(seconds_, {}); }

 private:
  // An empty task ends the thread.
  void Enqueue(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    ++queued_;
    changed_.notify_all();
  }

  void Work() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return !tasks_.empty(); });
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      if (!task) return;
      lock.unlock();
      if (status_.ok()) task();
      lock.lock();
      ++done_;
      changed_.notify_all();
    }
  }

  void Exchange(GlooGroup& group, std::span<const PeerMessage> sent,
                std::span<const PeerMessage> received) {
    const auto begin = std::chrono::steady_clock::now();
    status_ = *broken_ ? absl::UnavailableError("a transfer with another rank failed")
                       : group.Exchange(sent, received);
    seconds_.push_back(
        std::chrono::duration<float>(std::chrono::steady_clock::now() - begin).count());
    if (status_.ok()) return;
    *broken_ = true;
    for (GlooGroup& each : groups_) each.Close();
  }

  // The thread's own while the queue has work.
  std::vector<GlooGroup> groups_;
  absl::Status status_;
  std::vector<float> seconds_;
  std::shared_ptr<std::atomic<bool>> broken_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  Ticket queued_ = 0;
  Ticket done_ = 0;
  std::thread thread_{[this] { Work(); }};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Communicator>> Connect(const Membership& membership) {
  absl::StatusOr<std::vector<GlooGroup>> groups = GlooGroup::ConnectAll(membership);
  if (!groups.ok()) return groups.status();
  return std::make_unique<GlooCommunicator>(*std::move(groups), membership.broken);
}

}  // namespace octet::cpu
