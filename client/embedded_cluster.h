#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>

#include "common/child_process.h"
#include "common/rpc/connection.h"

namespace octet::client {

// A real octet-server and octet-worker on loopback, with their state in a temporary folder. Tokens
// that only this user can read keep the machine's other users out. Neither process outlives this
// object or this program.
class EmbeddedCluster {
 public:
  struct Options {
    // Empty: a port that the kernel chooses.
    std::string metrics_listen;
    bool use_gpus = true;
    // Asked to stop when either process ends.
    std::stop_source stop;
  };

  // Returns once the server listens. The worker joins it soon after.
  static absl::StatusOr<std::unique_ptr<EmbeddedCluster>> Start(const Options& options);
  ~EmbeddedCluster();

  const rpc::ConnectionOptions& connection() const { return connection_; }
  const std::string& metrics_address() const { return metrics_address_; }

  // Fails, with its last words, if either process has ended.
  absl::Status CheckAlive() const;

 private:
  struct Daemon {
    std::string name;
    std::unique_ptr<ChildProcess> process;
    std::jthread watcher;
  };

  EmbeddedCluster() = default;

  absl::Status StartServer(const Options& options);
  absl::Status StartWorker(const Options& options);
  // Standard output goes to the log too, unless `child` says otherwise.
  absl::Status Launch(Daemon& daemon, ChildProcess::Options child, const std::stop_source& stop);
  absl::Status DescribeEnd(const Daemon& daemon, const Exit& exit) const;

  std::filesystem::path folder_;
  Daemon server_{.name = "octet-server"};
  Daemon worker_{.name = "octet-worker"};
  rpc::ConnectionOptions connection_;
  std::string metrics_address_;
};

}  // namespace octet::client
