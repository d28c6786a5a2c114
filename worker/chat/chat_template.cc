#include "worker/chat/chat_template.h"

#include <algorithm>

#include "worker/chat/message.h"

namespace octet {
namespace {

using jinja::kFromTemplate;
using jinja::Rendering;
using jinja::Text;
using jinja::Value;
using Range = Rendering::Pass;

size_t LengthWithoutLastSpace(std::string_view text) {
  return text.find_last_not_of(" \t\r\n") + 1;
}

// For each origin below `count`, the range from its first byte to its last. Empty if it has none.
std::vector<Range> RangesOfOrigins(const Text& text, size_t count) {
  std::vector<Range> ranges(count);
  size_t begin = 0;
  for (const Text::Run& run : text.runs()) {
    if (run.origin != kFromTemplate) {
      Range& range = ranges[run.origin];
      range = {run.origin, range.end == 0 ? begin : range.begin, run.end};
    }
    begin = run.end;
  }
  return ranges;
}

bool CallsTools(const Value& message) { return message.Find("tool_calls") != nullptr; }

bool LeavesOut(const Conversation& chat, const std::vector<Range>& contents) {
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    const Value& message = chat.messages[i];
    const bool has_text = LengthWithoutLastSpace(message.Find("content")->text().bytes()) > 0;
    if (contents[i].end == 0 && (has_text || CallsTools(message))) return true;
  }
  return contents.back().end == 0 && chat.has_tools();
}

// `turns` are in order. Another message's bytes are never marked, even inside a turn.
std::vector<Stretch> StretchesOf(const Text& text, const std::vector<Range>& turns) {
  std::vector<Stretch> stretches;
  auto turn = turns.begin();
  size_t at = 0;
  for (const Text::Run& run : text.runs()) {
    const bool literal = run.origin != kFromTemplate;
    while (at < run.end) {
      while (turn != turns.end() && turn->end <= at) ++turn;
      const bool inside = turn != turns.end() && turn->begin <= at;
      at = turn == turns.end() ? run.end : std::min(run.end, inside ? turn->end : turn->begin);
      stretches.push_back({at, literal, inside && (!literal || run.origin == turn->origin)});
    }
  }
  return stretches;
}

}  // namespace

absl::StatusOr<ChatTemplate> ChatTemplate::Create(
    std::string_view source, const std::map<std::string, std::string>& special_tokens) {
  OCTET_ASSIGN_OR_RETURN(jinja::Template parsed, jinja::Template::Parse(source));
  ChatTemplate result(std::move(parsed));
  result.special_tokens_ = special_tokens;
  OCTET_RETURN_IF_ERROR(result.LearnHeaderAndEnding());
  return result;
}

absl::Status ChatTemplate::LearnHeaderAndEnding() {
  Conversation chat{.messages = {ForTemplate({"user", "Question"}, 0)}};
  // A template for tools may loop over them without asking whether there are any.
  if (!Run(chat, false).ok()) chat.variables.emplace_back("tools", Value::List({}));
  OCTET_ASSIGN_OR_RETURN(const Rendering asked, Run(chat, false));
  OCTET_ASSIGN_OR_RETURN(const Rendering prompted, Run(chat, true));
  chat.messages.push_back(ForTemplate({"assistant", "Answer"}, 1));
  OCTET_ASSIGN_OR_RETURN(const Rendering answered, Run(chat, false));

  const std::string_view text = answered.text.bytes();
  const Range answer = RangesOfOrigins(answered.text, 2)[1];
  if (answer.end == 0) {
    return absl::InvalidArgumentError("the template does not write the assistant's messages");
  }
  ending_ = text.substr(answer.end, LengthWithoutLastSpace(text.substr(answer.end)));
  for (const Range& turn : answered.passes) {
    if (turn.origin != 1 || turn.begin > answer.begin) continue;
    const std::string_view prompt = prompted.text.bytes();
    const bool prompts =
        prompt != asked.text.bytes() && prompt.starts_with(text.substr(0, turn.begin));
    header_ = (prompts ? prompt : text.substr(0, answer.begin)).substr(turn.begin);
  }
  return absl::OkStatus();
}

absl::StatusOr<Rendering> ChatTemplate::Run(const Conversation& chat,
                                            bool generation_prompt) const {
  std::map<std::string, Value> variables = {
      {"messages", Value::List(chat.messages)},
      {"add_generation_prompt", Value::Bool(generation_prompt)}};
  for (const auto& [name, token] : special_tokens_) variables.emplace(name, Value::String(token));
  variables.insert(chat.variables.begin(), chat.variables.end());
  variables.insert({{"tools", Value::None()}, {"documents", Value::None()}});
  Value::Items names;
  Value::Items values;
  for (const auto& [name, value] : variables) {
    names.push_back(Value::String(name));
    values.push_back(value);
  }
  return template_.Render(Value::Dict(std::move(names), std::move(values)));
}

Range ChatTemplate::Narrow(const Text& text, Range turn) const {
  const std::string_view bytes = text.bytes();
  const Text::Run& first = text.RunsFrom(turn.begin).front();
  if (first.origin == kFromTemplate) {
    const std::string_view lead =
        bytes.substr(turn.begin, std::min(first.end, turn.end) - turn.begin);
    // A chat's first turn may also hold the BOS, or a default system message.
    const size_t header = turn.origin == 0 ? lead.find(header_) : std::string_view::npos;
    turn.begin += header != std::string_view::npos
                      ? header + header_.size()
                      : std::ranges::mismatch(lead, header_).in1 - lead.begin();
  }
  const auto is_own_space = [&](size_t at) {
    return LengthWithoutLastSpace(bytes.substr(at, 1)) == 0 &&
           text.RunsFrom(at).front().origin == kFromTemplate;
  };
  while (turn.end > turn.begin && is_own_space(turn.end - 1)) --turn.end;
  // Some templates write the end marker outside the turn.
  const bool lacks_marker = turn.end > 0 && text.RunsFrom(turn.end - 1)[0].origin != kFromTemplate;
  if (lacks_marker && bytes.substr(turn.end).starts_with(ending_)) turn.end += ending_.size();
  return turn;
}

absl::StatusOr<RenderedChat> ChatTemplate::Render(const Conversation& chat) const {
  OCTET_ASSIGN_OR_RETURN(const Rendering rendering, Run(chat, false));
  const Text& text = rendering.text;
  const size_t count = chat.messages.size();
  const std::vector<Range> contents = RangesOfOrigins(text, count + 1);
  std::vector<Range> turns;
  std::vector<bool> found(count);
  for (const Range& pass : rendering.passes) {
    if (static_cast<size_t>(pass.origin) == count || !chat.targets[pass.origin]) continue;
    turns.push_back(Narrow(text, pass));
    found[pass.origin] = true;
  }
  // Where the template does not write its turns in a loop over the messages, the content shows
  // them.
  for (size_t i = 0; i < count; ++i) {
    if (!chat.targets[i] || found[i] || contents[i].end == 0) continue;
    if (CallsTools(chat.messages[i])) {
      return absl::InvalidArgumentError(
          "cannot tell where a tool call begins; the template must write each turn in a loop "
          "over `messages`");
    }
    turns.push_back(Narrow(text, contents[i]));
  }
  std::ranges::sort(turns, {}, &Range::begin);
  return RenderedChat{std::string(text.bytes()), StretchesOf(text, turns),
                      LeavesOut(chat, contents)};
}

}  // namespace octet
