#pragma once

#include <string>
#include <vector>

#include "common/status.h"
#include "worker/chat/jinja/value.h"

namespace octet {

// A row that has prompts and answers, in whatever form it came.
struct Conversation {
  struct Round {
    std::string prompt;
    std::string answer;
  };

  bool has_tools() const { return !variables.empty() && variables.front().first == "tools"; }

  // As templates take them. Message i has origin i, but for its role, from which some templates
  // spell a special token. Empty if the row is to go through no template.
  jinja::Value::Items messages;
  // For each message, whether it is trained on.
  std::vector<bool> targets;
  // The template's other variables, `tools` first. Their origin follows the last message's.
  std::vector<std::pair<std::string, jinja::Value>> variables;
  // The row without a template. Empty if it needs one.
  std::vector<Round> rounds;
};

// The values of a row's columns. Those that it lacks are undefined.
struct ChatColumns {
  jinja::Value messages;
  jinja::Value prompt;
  jinja::Value completion;
  jinja::Value instruction;
  jinja::Value input;
  jinja::Value output;
  jinja::Value history;
  jinja::Value system;
  jinja::Value tools;
  jinja::Value chat_template_kwargs;
};

// OpenAI's messages, or ShareGPT's.
absl::StatusOr<Conversation> FromMessages(const ChatColumns& row);
absl::StatusOr<Conversation> FromAlpaca(const ChatColumns& row);
// Two strings, or two lists of messages.
absl::StatusOr<Conversation> FromPromptAndCompletion(const ChatColumns& row);

}  // namespace octet
