#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/child_process.h"
#include "common/rpc/connection.h"
#include "octet/v1/job_service.pb.h"
#include "octet/v1/node_service.pb.h"
#include "tests/testing/fixtures.h"
#include "tests/testing/programs.h"

namespace octet::testing {

// A real octet-server and real workers on loopback, with their files in a scratch folder, and a
// client of them. A call that cannot be made fails the test, unless it returns a status.
class Cluster {
 public:
  enum class Rank : uint8_t { kFake, kReal };

  explicit Cluster(Rank rank = Rank::kFake);

  // Returns once it listens. Started again, it keeps its address and state.
  void StartServer(const std::vector<std::string>& flags = {});
  // Returns once the server lists it as up.
  ChildProcess& StartWorker(const std::string& name, const std::vector<std::string>& flags = {});
  ChildProcess& server() { return *server_; }

  const ScratchFolder& scratch() const { return scratch_; }
  const std::filesystem::path& worker_program() const { return worker_program_; }
  const std::string& metrics_address() const { return metrics_address_; }
  // A spec with its own output folder, for which the fake rank acts out `script`.
  v1::JobSpec Scripted(const std::string& script, int restarts = 0);

  absl::StatusOr<v1::SubmitJobResponse> TrySubmit(const v1::JobSpec& spec);
  // Returns the job's id.
  std::string Submit(const v1::JobSpec& spec);
  absl::StatusOr<v1::Job> Get(const std::string& id);
  void Cancel(const std::string& id);
  absl::StatusOr<v1::ListNodesResponse> ListNodes();

  struct Watched {
    v1::Job job;
    std::vector<int64_t> steps;
  };
  // Watches until `enough` holds or the stream ends.
  Watched Watch(const std::string& id, int64_t after_step = 0,
                const std::function<bool(const v1::Job&)>& enough = nullptr);
  v1::Job AwaitEnd(const std::string& id) { return Watch(id).job; }
  v1::Job AwaitStep(const std::string& id, int64_t step);
  std::vector<std::string> Log(const std::string& id, int64_t start_line = 0, bool follow = false);

  // How the calls above reach the server. StartServer sets the address.
  rpc::ConnectionOptions client = {.server = "127.0.0.1:0"};
  // Changes to the environment of the workers that start from now on.
  std::map<std::string, std::optional<std::string>> worker_environment;

 private:
  ScratchFolder scratch_;
  std::filesystem::path worker_program_;
  std::string metrics_address_;
  int scripts_ = 0;
  std::unique_ptr<ChildProcess> server_;
  std::vector<std::unique_ptr<ChildProcess>> workers_;
};

}  // namespace octet::testing
