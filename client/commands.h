#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/exit_status.h"
#include "common/rpc/connection.h"
#include "common/status.h"

// The verbs of `octet`. Each prints its result, and leaves an error for its caller to print.

namespace octet::client {

// The command line. Each verb reads the part that it has flags for.
struct Arguments {
  // A spec's file or a job's id, whichever the verb takes.
  std::string job;
  std::vector<std::string> overrides;
  std::vector<std::string> sweeps;
  std::vector<std::string> files;
  // For `compare`: jobs' ids and output folders.
  std::vector<std::string> runs;
  // The filters of `list`.
  std::string owner;
  std::vector<std::string> states;
  std::vector<std::string> labels;
  // The tool whose configs `import` reads. Empty: their keys tell.
  std::string tool;
  int samples = 3;
  rpc::ConnectionOptions connection;
  // Whether --server or OCTET_SERVER was given.
  bool names_server = false;
  std::string node;
  std::string shell;
  std::string metrics_listen;
  int workers = 1;
  int ranks_per_gpu = 1;
  std::optional<double> timeout_seconds;
  int steps = 3;
  std::string gpu;
  int gpus_per_node = 0;
  std::string link;
  bool list_ops = false;
  std::string checkpoint = "last";
  // Where `export` writes.
  std::string folder;
  bool merge = false;
  std::string prompt;
  std::optional<std::string> system;
  bool raw = false;
  int max_tokens = 128;
  double temperature = 0;
  uint64_t seed = 0;
  bool follow = false;
  bool keep_jobs = false;
  bool requeue = false;
  bool json = false;
};

absl::StatusOr<ExitStatus> Run(const Arguments& arguments);
absl::StatusOr<ExitStatus> Bench(const Arguments& arguments);
absl::StatusOr<ExitStatus> Plan(const Arguments& arguments);
absl::StatusOr<ExitStatus> Preview(const Arguments& arguments);
absl::StatusOr<ExitStatus> Eval(const Arguments& arguments);
absl::StatusOr<ExitStatus> Export(const Arguments& arguments);
absl::StatusOr<ExitStatus> Generate(const Arguments& arguments);
absl::StatusOr<ExitStatus> Import(const Arguments& arguments);
absl::StatusOr<ExitStatus> Submit(const Arguments& arguments);
absl::StatusOr<ExitStatus> List(const Arguments& arguments);
absl::StatusOr<ExitStatus> Compare(const Arguments& arguments);
absl::StatusOr<ExitStatus> Users(const Arguments& arguments);
absl::StatusOr<ExitStatus> Status(const Arguments& arguments);
absl::StatusOr<ExitStatus> Watch(const Arguments& arguments);
absl::StatusOr<ExitStatus> Logs(const Arguments& arguments);
absl::StatusOr<ExitStatus> Wait(const Arguments& arguments);
absl::StatusOr<ExitStatus> Cancel(const Arguments& arguments);
absl::StatusOr<ExitStatus> Pause(const Arguments& arguments);
absl::StatusOr<ExitStatus> Resume(const Arguments& arguments);
absl::StatusOr<ExitStatus> Checkpoint(const Arguments& arguments);
absl::StatusOr<ExitStatus> Delete(const Arguments& arguments);
absl::StatusOr<ExitStatus> Nodes(const Arguments& arguments);
absl::StatusOr<ExitStatus> Drain(const Arguments& arguments);
absl::StatusOr<ExitStatus> Undrain(const Arguments& arguments);
absl::StatusOr<ExitStatus> Doctor(const Arguments& arguments);

}  // namespace octet::client
