#pragma once

#include <deque>
#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "common/child_process.h"
#include "common/rpc/connection.h"

namespace octet::client {

// A real octet-server and its workers on loopback, with their state in a temporary folder. Tokens
// that only this user can read keep the machine's other users out. No process outlives this object
// or this program.
class EmbeddedCluster {
 public:
  struct Options {
    // Empty: a port that the kernel chooses.
    std::string metrics_listen;
    // The flags of each worker, without those for its name and its server.
    std::vector<std::vector<std::string>> workers;
    // Asked to stop when any of the processes ends.
    std::stop_source stop;
  };

  // Returns once the server listens. The workers join it soon after.
  static absl::StatusOr<std::unique_ptr<EmbeddedCluster>> Start(const Options& options);
  ~EmbeddedCluster();

  const rpc::ConnectionOptions& connection() const { return connection_; }
  const std::string& metrics_address() const { return metrics_address_; }

  // Returns once their ranks have saved and they have ended.
  void StopWorkers();

  // Fails, with its last words, if any of the processes has ended without being told to.
  absl::Status CheckAlive() const;

 private:
  struct Daemon {
    std::string name;
    std::filesystem::path log;
    std::unique_ptr<ChildProcess> process;
    std::jthread watcher;
  };

  EmbeddedCluster() = default;

  absl::Status StartServer(const Options& options);
  absl::Status StartWorker(const Options& options, size_t index);
  // Standard output goes to the log too, unless `child` says otherwise.
  absl::Status Launch(Daemon& daemon, ChildProcess::Options child, const std::stop_source& stop);
  absl::Status DescribeEnd(const Daemon& daemon, const Exit& exit) const;

  std::filesystem::path folder_;
  Daemon server_{.name = "octet-server"};
  std::deque<Daemon> workers_;
  rpc::ConnectionOptions connection_;
  std::string metrics_address_;
};

}  // namespace octet::client
