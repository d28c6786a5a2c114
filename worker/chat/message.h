#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/status.h"
#include "worker/chat/jinja/value.h"

namespace octet {

struct Message {
  // As templates spell it: system, developer, user, assistant, tool or ipython.
  std::string role;
  std::string content;
  // Its other fields that are not null, such as `tool_calls`.
  std::vector<std::pair<std::string, jinja::Value>> fields;
  // False for a `weight` of 0.
  bool trained = true;
};

// Reads OpenAI's form or ShareGPT's, with keys and roles in any letter case.
absl::StatusOr<Message> ReadMessage(const jinja::Value& object);

// The dict that a template sees. All but the role has `origin`.
jinja::Value ForTemplate(const Message& message, jinja::Origin origin);

// A string, a number as it is written, or the text of a list of parts. Empty for null. `name` is
// for the refusal.
absl::StatusOr<std::string> ReadText(const jinja::Value& value, const std::string& name);

}  // namespace octet
