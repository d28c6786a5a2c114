#pragma once

#include <string>
#include <vector>

#include "client/commands.h"

namespace CLI {
class App;
}

// Shell completion. The scripts know no verb or flag: they ask `octet __complete WORD...`.

namespace octet::client {

inline constexpr const char* kCompleteVerb = "__complete";
inline const std::vector<std::string> kShells = {"bash", "fish", "zsh"};

// `octet completion SHELL`
absl::StatusOr<ExitStatus> PrintCompletionScript(const Arguments& arguments);

// Prints, one a line, what the last of `words` may become. With no line the shell offers files.
// `app` parses into `arguments`, which then name the cluster to ask for jobs and nodes.
void PrintCompletions(CLI::App& app, const Arguments& arguments, std::vector<std::string> words);

}  // namespace octet::client
