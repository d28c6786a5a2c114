#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace octet::testing {

// One of Octet's programs, as built.
std::filesystem::path BuiltProgram(const std::string& name);

// A program on $PATH. A test that gets none reports itself skipped.
std::optional<std::filesystem::path> FindTool(const std::string& name);

struct Outcome {
  int status = -1;
  // Standard output and error together.
  std::string output;
};

// Runs the program to its end, with the file `input` as its standard input.
Outcome RunProgram(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                   const std::filesystem::path& input = "/dev/null");

// Whether the condition comes to hold. It is given far longer than a loaded machine needs.
bool Eventually(const std::function<bool()>& condition);

// False also for a process that has ended and has not been waited for.
bool IsRunning(int pid);

}  // namespace octet::testing
