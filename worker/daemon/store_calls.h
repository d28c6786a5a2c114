#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <optional>
#include <string>

#include "octet/v1/worker_service.pb.h"

namespace octet::worker {

// One rank's sets and unanswered gets, kept so that a coordinator that has restarted can be told
// them again.
class StoreCalls {
 public:
  // Takes a `store_set` or a `store_get`.
  void Add(const v1::RankEvent& event) {
    v1::StoreCall& call = calls_.emplace_back();
    if (event.has_store_set()) *call.mutable_set() = event.store_set();
    if (event.has_store_get()) call.set_get(event.store_get());
  }

  // The next that this connection has not carried. The caller fills in the id.
  std::optional<v1::StoreCall> Send() {
    if (sent_ == calls_.size()) return std::nullopt;
    return calls_[sent_++];
  }

  // Strikes the gets of that key which were sent, and returns how many there were.
  size_t Answer(const std::string& key) {
    const auto unsent = calls_.begin() + static_cast<ptrdiff_t>(sent_);
    const auto struck = std::remove_if(calls_.begin(), unsent, [&](const v1::StoreCall& call) {
      return call.has_get() && call.get() == key;
    });
    const size_t count = unsent - struck;
    calls_.erase(struck, unsent);
    sent_ -= count;
    return count;
  }

  // For a new connection.
  void Rewind() { sent_ = 0; }

 private:
  std::deque<v1::StoreCall> calls_;
  size_t sent_ = 0;
};

}  // namespace octet::worker
