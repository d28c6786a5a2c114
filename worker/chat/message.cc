#include "worker/chat/message.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "common/refuse.h"
#include "worker/chat/jinja/json.h"
#include "worker/chat/jinja/print.h"
#include "worker/tokenizer/unicode.h"

namespace octet {
namespace {

using jinja::Value;

// What files call each role, and what templates do.
constexpr auto kRoles = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"system", "system"},
    {"developer", "developer"},
    {"user", "user"},
    {"human", "user"},
    {"assistant", "assistant"},
    {"gpt", "assistant"},
    {"chatgpt", "assistant"},
    {"model", "assistant"},
    {"bot", "assistant"},
    {"function_call", "assistant"},
    {"tool", "tool"},
    {"function", "tool"},
    {"observation", "tool"},
    {"ipython", "ipython"},
});

std::string Plain(const Value& name) {
  const std::string text(name.text().bytes());
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
}

// ShareGPT's `function_call`, whose text is the JSON of one call or of a list of them.
absl::Status MoveContentToToolCalls(Message& message) {
  const absl::StatusOr<Value> parsed = jinja::ParseJson(std::exchange(message.content, {}));
  if (!parsed.ok()) return At("function_call", parsed.status());
  Value::Items calls = parsed->is_list() ? parsed->items() : Value::Items{*parsed};
  for (Value& call : calls) {
    if (!call.is_dict() || call.Find("name") == nullptr) {
      return Refuse("a function_call must be JSON with `name` and `arguments`");
    }
    call = Value::Dict({Value::String("type"), Value::String("function")},
                       {Value::String("function"), call});
  }
  message.fields.emplace_back("tool_calls", Value::List(std::move(calls)));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReadText(const Value& value, const std::string& name) {
  if (value.is_absent()) return "";
  if (value.is_string() || value.is_number()) return std::string(ToText(value).bytes());
  if (!value.is_list()) return Refuse("`", name, "` is ", value.Describe(), "; it must be text");
  std::string text;
  for (const Value& part : value.items()) {
    const Value* own = part.is_dict() ? part.Find("text") : nullptr;
    if (own == nullptr || !own->is_string()) {
      return Refuse("`", name, R"(` has a part that is not {"type": "text", "text": "..."})",
                    "; only text can be trained on");
    }
    text += own->text().bytes();
  }
  return text;
}

absl::StatusOr<Message> ReadMessage(const Value& object) {
  constexpr absl::string_view kForm = R"(a message is like {"role": "user", "content": "..."})";
  if (!object.is_dict()) return Refuse("this is ", object.Describe(), "; ", kForm);
  Message message;
  Value role;
  Value content;
  for (size_t i = 0; i < object.keys().size(); ++i) {
    const std::string key = Plain(object.keys()[i]);
    const Value& value = object.items()[i];
    if (value.is_absent() || (value.is_list() && !value.is_true())) continue;
    if (key == "role" || (key == "from" && role.is_absent())) {
      role = value;
    } else if (key == "content" || (key == "value" && content.is_absent())) {
      content = value;
    } else if (key == "weight" && value.is_number()) {
      if (value.number() != 0 && value.number() != 1) return Refuse("`weight` must be 0 or 1");
      message.trained = value.is_true();
    } else {
      message.fields.emplace_back(key, value);
    }
  }
  if (!role.is_string()) return Refuse("it has no `role`; ", kForm);
  const std::string name = Plain(role);
  const auto* known = std::ranges::find_if(kRoles, [&](auto pair) { return pair.first == name; });
  if (known == kRoles.end()) {
    return Refuse("the role `", name.substr(0, name.size() > 40 ? CharacterStart(name, 40) : 40),
                  "` is unknown; use system, user, assistant or tool");
  }
  message.role = known->second;
  const auto is_call = [](const auto& field) { return field.first == "tool_calls"; };
  if (content.is_absent() && std::ranges::none_of(message.fields, is_call)) {
    return Refuse("it has no `content`; ", kForm);
  }
  if (content.is_dict() && (message.role == "tool" || name == "function_call")) {
    content = Value::String(ToJson(content, {}));
  }
  OCTET_ASSIGN_OR_RETURN(message.content, ReadText(content, "content"));
  if (name == "function_call") OCTET_RETURN_IF_ERROR(MoveContentToToolCalls(message));
  return message;
}

Value ForTemplate(const Message& message, jinja::Origin origin) {
  Value::Items keys = {Value::String("role"), Value::String("content")};
  Value::Items items = {Value::String(message.role), Value::String(message.content, origin)};
  for (const auto& [key, value] : message.fields) {
    keys.push_back(Value::String(key, origin));
    items.push_back(value.From(origin));
  }
  return Value::Dict(std::move(keys), std::move(items), origin);
}

}  // namespace octet
