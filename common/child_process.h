#pragma once

#include <sys/types.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "common/files.h"

namespace octet {

// The program `name` in the folder of the running one.
absl::StatusOr<std::filesystem::path> FindSiblingProgram(const std::string& name);

// Both ends are closed on exec.
struct Pipe {
  static absl::StatusOr<Pipe> Create();

  Descriptor read;
  Descriptor write;
};

// Splits what arrives on a descriptor into lines. It does not own the descriptor.
class LineReader {
 public:
  // A longer line comes in pieces.
  static constexpr size_t kMaxLineBytes = 4096;

  explicit LineReader(int descriptor) : descriptor_(descriptor) {}

  // Blocks for the next line, and returns it without its end. Nothing once the writers are gone.
  std::optional<std::string> Next();

 private:
  int descriptor_;
  std::string buffer_;
};

// How a process ended.
struct Exit {
  // Its exit status, or 128 plus the signal.
  int status = 0;
  // 0 unless a signal ended it.
  int signal = 0;

  // "exited with status 3" or "was killed by signal 9 (Killed)".
  std::string ToString() const;
};

// A process that never outlives this object, nor this program. It has its own process group, so a
// Ctrl-C reaches only the parent. Every method may be called from any thread.
class ChildProcess {
 public:
  struct Options {
    std::filesystem::path program;
    std::vector<std::string> arguments;
    // The child's descriptor, and ours that it is to be a copy of. Without an entry, standard
    // input is /dev/null and standard output and error are ours.
    std::map<int, int> descriptors;
    // Changes to our environment. No value removes the variable.
    std::map<std::string, std::optional<std::string>> environment;
    // What the child gets when this program dies.
    int parent_death_signal = SIGKILL;
  };

  static absl::StatusOr<std::unique_ptr<ChildProcess>> Spawn(const Options& options);

  // Kills the process if it still runs, and waits for it.
  ~ChildProcess();

  pid_t pid() const { return pid_; }

  // Does nothing once the process has ended.
  void Signal(int signal);
  Exit Wait();
  // Nothing if the process still runs after `timeout`.
  std::optional<Exit> WaitFor(std::chrono::milliseconds timeout);
  // SIGTERM, and SIGKILL if the process still runs after `patience`.
  Exit Terminate(std::chrono::milliseconds patience);

 private:
  ChildProcess() = default;
  void Reap();

  pid_t pid_ = -1;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::optional<Exit> exit_;
  // Forks and then waits. The kernel sends the death signal when the thread that forked ends, so
  // that thread has to last as long as the child.
  std::thread parent_thread_;
};

}  // namespace octet
