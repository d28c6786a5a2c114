#include "tests/client/invocation.h"

#include <fcntl.h>
#include <unistd.h>

#include "tests/testing/programs.h"

namespace octet::client {

Invocation::Invocation(std::vector<std::string> arguments, Environment environment) {
  environment.try_emplace("OCTET_SERVER", std::nullopt);
  environment.try_emplace("OCTET_TOKEN", std::nullopt);
  environment.try_emplace("OCTET_CACHE", scratch_.path() / "cache");
  environment.try_emplace("HF_HOME", scratch_.path() / "hub");
  const Descriptor out = Descriptor::Open(scratch_.path() / "out", O_WRONLY | O_CREAT).value();
  Pipe errors = Pipe::Create().value();
  process_ = ChildProcess::Spawn(
                 {.program = testing::BuiltProgram("octet"),
                  .arguments = std::move(arguments),
                  .descriptors = {{STDOUT_FILENO, out.get()}, {STDERR_FILENO, errors.write.get()}},
                  .environment = std::move(environment)})
                 .value();
  error_pipe_ = std::move(errors.read);
  error_lines_.emplace(error_pipe_.get());
}

std::string Invocation::AwaitError(const std::string& text) {
  while (const std::optional<std::string> line = error_lines_->Next()) {
    errors_ += *line + "\n";
    if (line->find(text) != std::string::npos) return *line;
  }
  return "";
}

Outcome Invocation::Finish() {
  while (const std::optional<std::string> line = error_lines_->Next()) errors_ += *line + "\n";
  const int status = process_->Wait().status;
  return {.status = status, .out = ReadFile(scratch_.path() / "out").value(), .err = errors_};
}

}  // namespace octet::client
