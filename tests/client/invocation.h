#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/child_process.h"
#include "tests/testing/fixtures.h"

namespace octet::client {

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

// One start of the built `octet`, free of the caller's server, token and caches.
class Invocation {
 public:
  using Environment = std::map<std::string, std::optional<std::string>>;

  explicit Invocation(std::vector<std::string> arguments, Environment environment = {});

  ChildProcess& process() { return *process_; }
  // Reads standard error up to a line that has `text`, and returns that line. Empty at its end.
  std::string AwaitError(const std::string& text);
  Outcome Finish();

 private:
  testing::ScratchFolder scratch_;
  Descriptor error_pipe_;
  std::optional<LineReader> error_lines_;
  std::string errors_;
  std::unique_ptr<ChildProcess> process_;
};

}  // namespace octet::client
