#pragma once

#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "tests/testing/cluster.h"

namespace octet::testing {

inline std::vector<int64_t> Range(int first, int last) {
  std::vector<int64_t> numbers(last - first + 1);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

// The real coordinator and worker, with a scripted rank.
class Service : public ::testing::Test, public Cluster {
 protected:
  ChildProcess& StartBoth(const std::vector<std::string>& server_flags = {}) {
    StartServer(server_flags);
    return StartWorker("node");
  }

  v1::Job RunToEnd(const std::string& script) { return AwaitEnd(Submit(Scripted(script))); }

  // Of a job whose script starts with `describe`.
  int RankPid(const std::string& id) {
    EXPECT_TRUE(Eventually([&] { return Log(id).size() >= 2; }));
    return std::stoi(Log(id).at(1));
  }

  std::string File(const std::string& name) { return scratch().path() / name; }
};

}  // namespace octet::testing
