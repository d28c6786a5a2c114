#include "common/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <future>

#include "absl/strings/str_cat.h"

namespace octet {
namespace {

ssize_t ReadSome(int descriptor, void* bytes, size_t size) {
  return TEMP_FAILURE_RETRY(read(descriptor, bytes, size));
}

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> EnvironmentFor(const ChildProcess::Options& options) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (!options.environment.contains(name)) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : options.environment) {
    if (value) entries.push_back(absl::StrCat(name, "=", *value));
  }
  return entries;
}

// Runs between fork and exec, where nothing may allocate or lock. `moves` pairs each of the child's
// descriptors with its source. A failure's errno goes to `errors`.
[[noreturn]] void BecomeChild(char** arguments, char** environment,
                              std::vector<std::pair<int, int>>& moves, int death_signal,
                              pid_t parent, int errors) {
  setpgid(0, 0);
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  // Outside the foreground group, a write to the terminal could otherwise stop the process.
  std::signal(SIGTTOU, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  prctl(PR_SET_PDEATHSIG, death_signal);
  if (getppid() != parent) _exit(127);

  // A source may have the number of a target, so all sources first move above the targets.
  const int above = moves.back().first + 1;
  errors = fcntl(errors, F_DUPFD_CLOEXEC, above);
  for (auto& [target, source] : moves) source = fcntl(source, F_DUPFD_CLOEXEC, above);
  const auto place = [](const auto& move) { return dup2(move.second, move.first) >= 0; };
  if (std::ranges::all_of(moves, place)) execve(arguments[0], arguments, environment);
  const int error = errno;
  [[maybe_unused]] const ssize_t written = write(errors, &error, sizeof(error));
  _exit(127);
}

absl::StatusOr<pid_t> ForkAndExec(const ChildProcess::Options& options) {
  std::vector<std::string> words = {options.program};
  words.insert(words.end(), options.arguments.begin(), options.arguments.end());
  std::vector<std::string> variables = EnvironmentFor(options);
  std::vector<char*> arguments = PointersTo(words);
  std::vector<char*> environment = PointersTo(variables);
  OCTET_ASSIGN_OR_RETURN(const Descriptor nothing, Descriptor::Open("/dev/null", O_RDONLY));
  std::map<int, int> descriptors = options.descriptors;
  descriptors.try_emplace(STDIN_FILENO, nothing.get());
  std::vector<std::pair<int, int>> moves(descriptors.begin(), descriptors.end());
  OCTET_ASSIGN_OR_RETURN(Pipe errors, Pipe::Create());

  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return FileError("start", options.program);
  if (pid == 0) {
    BecomeChild(arguments.data(), environment.data(), moves, options.parent_death_signal, parent,
                errors.write.get());
  }
  errors.write = Descriptor();
  int error = 0;
  if (ReadSome(errors.read.get(), &error, sizeof(error)) <= 0) return pid;
  TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
  errno = error;
  return FileError("start", options.program);
}

}  // namespace

absl::StatusOr<std::filesystem::path> FindSiblingProgram(const std::string& name) {
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  std::filesystem::path program = self.parent_path() / name;
  if (error || access(program.c_str(), X_OK) != 0) {
    return absl::InternalError(absl::StrCat("cannot run ", program.string(),
                                            "; keep all of Octet's programs in one folder"));
  }
  return program;
}

absl::StatusOr<Pipe> Pipe::Create() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return FileError("create", "a pipe");
  return Pipe{.read = Descriptor(ends[0]), .write = Descriptor(ends[1])};
}

std::optional<std::string> LineReader::Next() {
  size_t end = buffer_.find('\n');
  while (end == std::string::npos && buffer_.size() <= kMaxLineBytes) {
    char bytes[kMaxLineBytes];
    const ssize_t count = ReadSome(descriptor_, bytes, sizeof(bytes));
    if (count <= 0) break;
    buffer_.append(bytes, count);
    end = buffer_.find('\n');
  }
  if (buffer_.empty()) return std::nullopt;
  std::string line = buffer_.substr(0, std::min(end, kMaxLineBytes));
  buffer_.erase(0, line.size() + (line.size() == end ? 1 : 0));
  return line;
}

std::string Exit::ToString() const {
  if (signal == 0) return absl::StrCat("exited with status ", status);
  return absl::StrCat("was killed by signal ", signal, " (", strsignal(signal), ")");
}

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Spawn(const Options& options) {
  // An ignored SIGCHLD is inherited, and would make the kernel discard exit statuses.
  struct sigaction action;
  if (sigaction(SIGCHLD, nullptr, &action) == 0 && action.sa_handler == SIG_IGN) {
    std::signal(SIGCHLD, SIG_DFL);
  }
  std::unique_ptr<ChildProcess> child(new ChildProcess);
  std::promise<absl::Status> promise;
  std::future<absl::Status> started = promise.get_future();
  child->parent_thread_ =
      std::thread([&options, self = child.get(), promise = std::move(promise)]() mutable {
        const absl::StatusOr<pid_t> pid = ForkAndExec(options);
        if (pid.ok()) self->pid_ = *pid;
        promise.set_value(pid.status());
        if (pid.ok()) self->Reap();
      });
  OCTET_RETURN_IF_ERROR(started.get());
  return child;
}

ChildProcess::~ChildProcess() {
  Signal(SIGKILL);
  parent_thread_.join();
}

void ChildProcess::Reap() {
  // The id is given up only under the lock, so that Signal cannot reach its next owner.
  siginfo_t info{};
  TEMP_FAILURE_RETRY(waitid(P_PID, pid_, &info, WEXITED | WNOWAIT));
  const std::lock_guard lock(mutex_);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  exit_ = WIFSIGNALED(status) ? Exit{.status = 128 + WTERMSIG(status), .signal = WTERMSIG(status)}
                              : Exit{.status = WEXITSTATUS(status)};
  ended_.notify_all();
}

void ChildProcess::Signal(int signal) {
  const std::lock_guard lock(mutex_);
  if (pid_ > 0 && !exit_) kill(pid_, signal);
}

Exit ChildProcess::Wait() {
  std::unique_lock lock(mutex_);
  while (!exit_) ended_.wait(lock);
  return *exit_;
}

std::optional<Exit> ChildProcess::WaitFor(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  ended_.wait_for(lock, timeout, [this] { return exit_.has_value(); });
  return exit_;
}

Exit ChildProcess::Terminate(std::chrono::milliseconds patience) {
  Signal(SIGTERM);
  if (!WaitFor(patience)) Signal(SIGKILL);
  return Wait();
}

}  // namespace octet
