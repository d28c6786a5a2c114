#include "worker/chat/conversation.h"

#include "absl/strings/str_cat.h"
#include "common/refuse.h"
#include "worker/chat/jinja/json.h"
#include "worker/chat/message.h"

namespace octet {
namespace {

using jinja::Value;

// A list or an object, which tables hold as a string of JSON. Undefined for an empty cell.
absl::StatusOr<Value> Structure(const Value& value, const std::string& name, Value::Kind kind) {
  if (value.is_absent() || (value.is_string() && !value.is_true())) return Value();
  if (value.is(kind)) return value;
  const absl::StatusOr<Value> parsed =
      value.is_string() ? jinja::ParseJson(value.text().bytes()) : value;
  if (parsed.ok() && parsed->is(kind)) return *parsed;
  return Refuse("`", name, "` is ", value.Describe(), "; it must be ",
                kind == Value::Kind::kList ? "a list" : "an object", ", or the JSON of one");
}

void Add(const Message& message, bool may_be_target, Conversation& chat) {
  chat.messages.push_back(ForTemplate(message, std::ssize(chat.messages)));
  chat.targets.push_back(may_be_target && message.role == "assistant" && message.trained);
}

absl::StatusOr<std::vector<Message>> ReadMessages(const Value& column, const std::string& name) {
  OCTET_ASSIGN_OR_RETURN(const Value list, Structure(column, name, Value::Kind::kList));
  if (!list.is_true()) return Refuse("`", name, "` is empty; mend or remove the row");
  std::vector<Message> messages;
  for (const Value& item : list.items()) {
    absl::StatusOr<Message> message = ReadMessage(item);
    if (!message.ok()) return At(absl::StrCat(name, "[", messages.size(), "]"), message.status());
    messages.push_back(*std::move(message));
  }
  return messages;
}

// The row's `system` comes first, unless the messages have their own. Those before `first_target`
// are not trained on.
absl::StatusOr<Conversation> Assemble(const ChatColumns& row, const std::vector<Message>& messages,
                                      size_t first_target) {
  Conversation chat;
  OCTET_ASSIGN_OR_RETURN(const std::string system, ReadText(row.system, "system"));
  if (!system.empty() && messages.front().role != "system") Add({"system", system}, false, chat);
  for (size_t i = 0; i < messages.size(); ++i) Add(messages[i], i >= first_target, chat);

  const jinja::Origin origin = std::ssize(chat.messages);
  OCTET_ASSIGN_OR_RETURN(const Value tools, Structure(row.tools, "tools", Value::Kind::kList));
  if (tools.is_true()) chat.variables.emplace_back("tools", tools.From(origin));
  OCTET_ASSIGN_OR_RETURN(
      const Value options,
      Structure(row.chat_template_kwargs, "chat_template_kwargs", Value::Kind::kDict));
  for (size_t i = 0; options.is_true() && i < options.keys().size(); ++i) {
    chat.variables.emplace_back(options.keys()[i].text().bytes(), options.items()[i].From(origin));
  }
  return chat;
}

}  // namespace

absl::StatusOr<Conversation> FromMessages(const ChatColumns& row) {
  OCTET_ASSIGN_OR_RETURN(const auto messages, ReadMessages(row.messages, "messages"));
  return Assemble(row, messages, 0);
}

absl::StatusOr<Conversation> FromAlpaca(const ChatColumns& row) {
  std::vector<Message> messages;
  std::vector<Conversation::Round> rounds;
  const auto add_round = [&](const Value& asked, const Value& given, const Value& answered) {
    OCTET_ASSIGN_OR_RETURN(const std::string instruction, ReadText(asked, "instruction"));
    OCTET_ASSIGN_OR_RETURN(const std::string input, ReadText(given, "input"));
    OCTET_ASSIGN_OR_RETURN(const std::string output, ReadText(answered, "output"));
    const char* gap = instruction.empty() || input.empty() ? "" : "\n\n";
    messages.push_back({"user", instruction + gap + input});
    messages.push_back({"assistant", output});
    rounds.push_back(
        {absl::StrCat("### Instruction:\n", instruction, input.empty() ? "" : "\n\n### Input:\n",
                      input, "\n\n### Response:\n"),
         output});
    return absl::OkStatus();
  };
  OCTET_ASSIGN_OR_RETURN(const Value history,
                         Structure(row.history, "history", Value::Kind::kList));
  const Value earlier = history.AsList();
  for (const Value& pair : earlier.items()) {
    if (!pair.is_list() || pair.items().size() != 2) {
      return Refuse("`history` must be a list of pairs, each an instruction and its output");
    }
    OCTET_RETURN_IF_ERROR(At("history", add_round(pair.items()[0], {}, pair.items()[1])));
  }
  OCTET_RETURN_IF_ERROR(add_round(row.instruction, row.input, row.output));
  OCTET_ASSIGN_OR_RETURN(const std::string system, ReadText(row.system, "system"));
  if (!system.empty()) rounds.front().prompt.insert(0, system + "\n\n");
  OCTET_ASSIGN_OR_RETURN(Conversation chat, Assemble(row, messages, 0));
  chat.rounds = std::move(rounds);
  return chat;
}

absl::StatusOr<Conversation> FromPromptAndCompletion(const ChatColumns& row) {
  if (!row.prompt.is_list() && !row.completion.is_list()) {
    OCTET_ASSIGN_OR_RETURN(const std::string system, ReadText(row.system, "system"));
    OCTET_ASSIGN_OR_RETURN(const std::string prompt, ReadText(row.prompt, "prompt"));
    OCTET_ASSIGN_OR_RETURN(const std::string completion, ReadText(row.completion, "completion"));
    return Conversation{.rounds = {{system + (system.empty() ? "" : "\n\n") + prompt, completion}}};
  }
  std::vector<Message> messages;
  const auto add = [&](const Value& column, const std::string& name, const std::string& role) {
    if (column.is_list()) {
      OCTET_ASSIGN_OR_RETURN(const auto more, ReadMessages(column, name));
      messages.insert(messages.end(), more.begin(), more.end());
    } else {
      OCTET_ASSIGN_OR_RETURN(const std::string text, ReadText(column, name));
      messages.push_back({role, text});
    }
    return absl::OkStatus();
  };
  OCTET_RETURN_IF_ERROR(add(row.prompt, "prompt", "user"));
  const size_t first_target = messages.size();
  OCTET_RETURN_IF_ERROR(add(row.completion, "completion", "assistant"));
  return Assemble(row, messages, first_target);
}

}  // namespace octet
