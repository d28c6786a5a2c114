#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include "octet/v1/worker_service.pb.h"

namespace octet::server {

// The messages on their way to one connection of a worker, so that deciding never waits for the
// network.
class Mailbox {
 public:
  void Push(v1::ConnectResponse message) {
    const std::lock_guard lock(mutex_);
    messages_.push_back(std::move(message));
    changed_.notify_one();
  }

  // Blocks for the next message. Nothing once the mailbox is closed.
  std::optional<v1::ConnectResponse> Pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closed_ || !messages_.empty(); });
    if (closed_) return std::nullopt;
    v1::ConnectResponse message = std::move(messages_.front());
    messages_.pop_front();
    return message;
  }

  void Close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<v1::ConnectResponse> messages_;
  bool closed_ = false;
};

}  // namespace octet::server
