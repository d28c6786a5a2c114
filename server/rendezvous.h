#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

namespace octet::server {

// The key-value store in which the ranks of one attempt find each other. Workers bound its size.
class Rendezvous {
 public:
  // Returns the ranks that were waiting for the key.
  std::set<int> Set(const std::string& key, std::string value) {
    values_[key] = std::move(value);
    auto waiting = waiting_.extract(key);
    return waiting ? std::move(waiting.mapped()) : std::set<int>();
  }

  // Where the key has no value yet, the rank waits for it.
  std::optional<std::string> Get(const std::string& key, int rank) {
    if (const auto found = values_.find(key); found != values_.end()) return found->second;
    waiting_[key].insert(rank);
    return std::nullopt;
  }

 private:
  std::map<std::string, std::string> values_;
  std::map<std::string, std::set<int>> waiting_;
};

}  // namespace octet::server
