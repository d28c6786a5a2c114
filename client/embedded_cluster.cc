#include "client/embedded_cluster.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "client/exit_status.h"
#include "client/secret.h"
#include "common/rpc/token.h"

namespace octet::client {
namespace {

namespace fs = std::filesystem;

constexpr char kAnyLoopbackPort[] = "127.0.0.1:0";

// Only its owner may enter it.
absl::StatusOr<fs::path> MakePrivateFolder() {
  const char* setting = std::getenv("TMPDIR");
  const fs::path parent = setting != nullptr && *setting != '\0' ? setting : "/tmp";
  std::string pattern = parent / "octet-run-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) return FileError("create a folder in", parent);
  return pattern;
}

absl::Status WriteToken(const fs::path& path) {
  OCTET_ASSIGN_OR_RETURN(const Descriptor file, Descriptor::Open(path, O_WRONLY | O_CREAT));
  return WriteAll(file.get(), NewSecret(), path);
}

}  // namespace

absl::StatusOr<std::unique_ptr<EmbeddedCluster>> EmbeddedCluster::Start(const Options& options) {
  std::unique_ptr<EmbeddedCluster> cluster(new EmbeddedCluster);
  OCTET_ASSIGN_OR_RETURN(cluster->folder_, MakePrivateFolder());
  OCTET_RETURN_IF_ERROR(cluster->StartServer(options));
  for (size_t index = 0; index < options.workers.size(); ++index) {
    OCTET_RETURN_IF_ERROR(cluster->StartWorker(options, index));
  }
  return cluster;
}

void EmbeddedCluster::StopWorkers() {
  for (const Daemon& worker : workers_) {
    if (worker.process) worker.process->Signal(SIGTERM);
  }
  for (const Daemon& worker : workers_) {
    if (worker.process) worker.process->Wait();
  }
}

EmbeddedCluster::~EmbeddedCluster() {
  StopWorkers();
  // Its state is thrown away, so it has nothing to finish.
  if (server_.process) server_.process->Terminate(std::chrono::milliseconds(0));
  std::error_code ignored;
  if (!folder_.empty()) fs::remove_all(folder_, ignored);
}

absl::Status EmbeddedCluster::StartServer(const Options& options) {
  server_.log = folder_ / "server.log";
  connection_.token_file = folder_ / "client-token";
  OCTET_RETURN_IF_ERROR(WriteToken(connection_.token_file));
  OCTET_RETURN_IF_ERROR(WriteToken(folder_ / "worker-token"));
  OCTET_ASSIGN_OR_RETURN(Pipe ready, Pipe::Create());
  ChildProcess::Options child{
      .arguments = {"--listen", kAnyLoopbackPort, "--metrics-listen",
                    options.metrics_listen.empty() ? kAnyLoopbackPort : options.metrics_listen,
                    "--state-dir", folder_ / "state", "--token-file", connection_.token_file,
                    "--worker-token-file", folder_ / "worker-token"},
      .descriptors = {{STDOUT_FILENO, ready.write.get()}}};
  OCTET_RETURN_IF_ERROR(Launch(server_, std::move(child), options.stop));
  ready.write = Descriptor();

  const std::optional<std::string> line = LineReader(ready.read.get()).Next();
  if (!line) return DescribeEnd(server_, server_.process->Wait());
  try {
    const nlohmann::json addresses = nlohmann::json::parse(*line);
    addresses.at("listen").get_to(connection_.server);
    addresses.at("metrics_listen").get_to(metrics_address_);
  } catch (const nlohmann::json::exception&) {
    return absl::InternalError("octet-server did not say where it listens, but: " + *line);
  }
  return absl::OkStatus();
}

absl::Status EmbeddedCluster::StartWorker(const Options& options, size_t index) {
  // Ranks are given out in the order of the names.
  const int digits = static_cast<int>(std::to_string(options.workers.size() - 1).size());
  const std::string name =
      options.workers.size() == 1 ? "local" : absl::StrFormat("local-%0*d", digits, index);
  ChildProcess::Options child{.arguments = options.workers[index]};
  child.arguments.insert(child.arguments.end(), {"--server", connection_.server, "--name", name,
                                                 "--token-file", folder_ / "worker-token"});
  workers_.push_back({.name = "octet-worker", .log = folder_ / (name + ".log")});
  return Launch(workers_.back(), std::move(child), options.stop);
}

absl::Status EmbeddedCluster::Launch(Daemon& daemon, ChildProcess::Options child,
                                     const std::stop_source& stop) {
  OCTET_ASSIGN_OR_RETURN(child.program, FindSiblingProgram(daemon.name));
  OCTET_ASSIGN_OR_RETURN(const Descriptor log,
                         Descriptor::Open(daemon.log, O_WRONLY | O_CREAT | O_APPEND));
  child.descriptors.try_emplace(STDOUT_FILENO, log.get());
  child.descriptors.try_emplace(STDERR_FILENO, log.get());
  // That token is for some other cluster.
  child.environment[rpc::kTokenVariable] = std::nullopt;
  OCTET_ASSIGN_OR_RETURN(daemon.process, ChildProcess::Spawn(child));
  daemon.watcher = std::jthread([&process = *daemon.process, stop = stop]() mutable {
    process.Wait();
    stop.request_stop();
  });
  return absl::OkStatus();
}

absl::Status EmbeddedCluster::CheckAlive() const {
  const auto check = [this](const Daemon& daemon) {
    const std::optional<Exit> exit = daemon.process->WaitFor(std::chrono::milliseconds(0));
    return exit && exit->status != 0 ? DescribeEnd(daemon, *exit) : absl::OkStatus();
  };
  absl::Status status = check(server_);
  for (const Daemon& worker : workers_) status.Update(check(worker));
  return status;
}

absl::Status EmbeddedCluster::DescribeEnd(const Daemon& daemon, const Exit& exit) const {
  std::string log = ReadFile(daemon.log).value_or("");
  absl::StripTrailingAsciiWhitespace(&log);
  const std::string last_line = log.substr(log.rfind('\n') + 1);
  if (exit.status == static_cast<int>(ExitStatus::kBadInput)) {
    return absl::InvalidArgumentError(absl::StripPrefix(last_line, daemon.name + ": "));
  }
  return absl::InternalError(absl::StrCat(daemon.name, " ", exit.ToString(),
                                          last_line.empty() ? "" : "; its log ends: ", last_line));
}

}  // namespace octet::client
