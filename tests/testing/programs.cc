#include "tests/testing/programs.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <sstream>
#include <thread>

#include "common/child_process.h"

namespace octet::testing {

namespace fs = std::filesystem;

fs::path BuiltProgram(const std::string& name) { return fs::path(OCTET_PROGRAM_DIR) / name; }

std::optional<fs::path> FindTool(const std::string& name) {
  const char* variable = std::getenv("PATH");
  std::istringstream folders(variable == nullptr ? "" : variable);
  for (std::string folder; std::getline(folders, folder, ':');) {
    fs::path candidate = fs::path(folder) / name;
    if (access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return std::nullopt;
}

Outcome RunProgram(const fs::path& program, const std::vector<std::string>& arguments,
                   const fs::path& input) {
  const Descriptor source = Descriptor::Open(input, O_RDONLY).value();
  Pipe output = Pipe::Create().value();
  const auto child = ChildProcess::Spawn({.program = program,
                                          .arguments = arguments,
                                          .descriptors = {{STDIN_FILENO, source.get()},
                                                          {STDOUT_FILENO, output.write.get()},
                                                          {STDERR_FILENO, output.write.get()}},
                                          .environment = {{"OCTET_TOKEN", std::nullopt}}});
  if (!child.ok()) return {.output = child.status().ToString()};
  output.write = Descriptor();
  Outcome outcome;
  LineReader lines(output.read.get());
  while (const std::optional<std::string> line = lines.Next()) outcome.output += *line + "\n";
  outcome.status = (*child)->Wait().status;
  return outcome;
}

bool Eventually(const std::function<bool()>& condition) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + std::chrono::minutes(2);
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
  }
  return true;
}

bool IsRunning(int pid) {
  const absl::StatusOr<std::string> status = ReadFile("/proc/" + std::to_string(pid) + "/status");
  return status.ok() && status->find("State:\tZ") == std::string::npos;
}

}  // namespace octet::testing
