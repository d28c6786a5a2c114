#include "worker/chat/chat_template.h"

#include <algorithm>

#include "worker/chat/omissions.h"
#include "worker/chat/tool_calls.h"
#include "worker/chat/values.h"
#include "worker/tokenizer/unicode.h"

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

// For each message, the range from its first byte to its last. Empty if it has none.
std::vector<Range> RangesOfMessages(const Conversation& chat, const Text& text) {
  std::vector<Range> ranges(chat.messages.size());
  size_t begin = 0;
  for (const Text::Run& run : text.runs()) {
    if (run.origin != kFromTemplate && chat.parts[run.origin].message < ranges.size()) {
      const size_t message = chat.parts[run.origin].message;
      Range& range = ranges[message];
      range = {static_cast<jinja::Origin>(message), range.end == 0 ? begin : range.begin, run.end};
    }
    begin = run.end;
  }
  return ranges;
}

bool IsAnswer(const Value& message) { return message.Find("role")->text().bytes() == "assistant"; }

// The template's own bytes at the end of a turn.
std::string EndingOf(const Text& text, Range turn) {
  if (turn.end == turn.begin) return "";
  const Text::Run* last = text.RunsFrom(turn.end - 1).data();
  if (last->origin != kFromTemplate) return "";
  const size_t begin = std::max(turn.begin, last == text.runs().data() ? 0 : (last - 1)->end);
  return std::string(text.bytes().substr(begin, turn.end - begin));
}

// `turns` are in order. Masked bytes and another message's are never marked, even inside a turn.
std::vector<Stretch> StretchesOf(const Conversation& chat, const Text& text,
                                 const std::vector<Range>& turns) {
  std::vector<Stretch> stretches;
  auto turn = turns.begin();
  size_t at = 0;
  for (const Text::Run& run : text.runs()) {
    const bool literal = run.origin != kFromTemplate;
    while (at < run.end) {
      while (turn != turns.end() && turn->end <= at) ++turn;
      const bool inside = turn != turns.end() && turn->begin <= at;
      at = turn == turns.end() ? run.end : std::min(run.end, inside ? turn->end : turn->begin);
      const auto is_own = [&](const Conversation::Part& part) {
        return !part.masked && part.message == static_cast<size_t>(turn->origin);
      };
      stretches.push_back({at, literal, inside && (!literal || is_own(chat.parts[run.origin]))});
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
  result.source_ = source;
  OCTET_RETURN_IF_ERROR(result.LearnHeaderAndEnding());
  result.parses_arguments_ = !result.NeedsArgumentsAsText();
  return result;
}

absl::Status ChatTemplate::LearnHeaderAndEnding() {
  Conversation chat;
  chat.Add(Message::Of("user", "Question"), false);
  // A template for tools may loop over them without asking whether there are any.
  if (!Run(chat, false).ok()) chat.variables.emplace_back("tools", Value::List({}));
  OCTET_ASSIGN_OR_RETURN(const Rendering asked, Run(chat, false));
  OCTET_ASSIGN_OR_RETURN(const Rendering prompted, Run(chat, true));
  after_reasoning_ = TextAfterReasoning(chat);
  chat.Add(Message::Of("assistant", "Answer"), true);
  OCTET_ASSIGN_OR_RETURN(const Rendering answered, Run(chat, false));

  const std::string_view text = answered.text.bytes();
  const Range answer = RangesOfMessages(chat, answered.text)[1];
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

// What stands between the reasoning and the text of an answer to the chat.
std::string ChatTemplate::TextAfterReasoning(Conversation chat) const {
  constexpr std::string_view kReasoning = "Some reasoning";
  Message answer = Message::Of("assistant", "Answer");
  answer.content.reasoning = {{std::string(kReasoning)}};
  answer.fields.emplace_back("thinking", Value::String(kReasoning));
  chat.Add(answer, true);
  const absl::StatusOr<Rendering> rendering = Run(chat, false);
  const std::string_view text = rendering.ok() ? rendering->text.bytes() : "";
  const size_t begin = text.rfind(kReasoning);
  if (begin == std::string_view::npos) return "";
  const std::string_view rest = text.substr(begin + kReasoning.size());
  return std::string(rest.substr(0, rest.find("Answer")));
}

// Some templates paste the arguments in, so that an object fails or comes out in Python's spelling.
bool ChatTemplate::NeedsArgumentsAsText() const {
  Message answer = Message::Of("assistant", "");
  answer.content.tool_calls = {FromJsonText(Value::String(
      R"({"id": "123456789", "type": "function",
          "function": {"name": "f", "arguments": "{\"key\": 1}"}})"))};
  Conversation chat;
  chat.Add(Message::Of("user", "Question"), false);
  chat.Add(answer, true);
  const absl::StatusOr<Rendering> text = Run(chat, false);
  if (!text.ok() || text->text.Find(R"({"key": 1})") == std::string::npos) return false;
  chat.messages.back() = WithArgumentsAsObjects(chat.messages.back());
  const absl::StatusOr<Rendering> object = Run(chat, false);
  return !object.ok() || object->text.Find("{'key': 1}") != std::string::npos;
}

absl::StatusOr<Rendering> ChatTemplate::Run(const Conversation& chat,
                                            bool generation_prompt) const {
  Value::Items messages = chat.messages;
  if (parses_arguments_) std::ranges::transform(messages, messages.begin(), WithArgumentsAsObjects);
  std::map<std::string, Value> variables = {
      {"messages", Value::List(std::move(messages))},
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
    turn.begin +=
        header != std::string_view::npos
            ? header + header_.size()
            : CharacterStart(lead, std::ranges::mismatch(lead, header_).in1 - lead.begin());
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

absl::StatusOr<RenderedChat> ChatTemplate::RenderPrompt(const Conversation& chat) const {
  OCTET_ASSIGN_OR_RETURN(const Rendering rendering, Run(chat, true));
  return RenderedChat{std::string(rendering.text.bytes()), StretchesOf(chat, rendering.text, {})};
}

absl::StatusOr<RenderedChat> ChatTemplate::Render(const Conversation& chat) const {
  OCTET_ASSIGN_OR_RETURN(const Rendering rendering, Run(chat, false));
  const Text& text = rendering.text;
  const size_t count = chat.messages.size();
  const std::vector<Range> contents = RangesOfMessages(chat, text);
  std::vector<Range> turns;
  std::vector<bool> found(count);
  for (const Range& pass : rendering.passes) {
    const size_t i = chat.parts[pass.origin].message;
    if (i >= count || !chat.targets[i] || !IsAnswer(chat.messages[i])) continue;
    turns.push_back(Narrow(text, {static_cast<jinja::Origin>(i), pass.begin, pass.end}));
    found[i] = true;
  }
  // Where the template does not write its turns in a loop over the messages, the content shows
  // them. So it does for the other roles, whose headers are not known.
  for (size_t i = 0; i < count; ++i) {
    if (!chat.targets[i] || found[i] || contents[i].end == 0) continue;
    if (chat.messages[i].Find("tool_calls") != nullptr) {
      return absl::InvalidArgumentError(
          "cannot tell where a tool call begins; the template must write each turn in a loop "
          "over `messages`");
    }
    turns.push_back(Narrow(text, contents[i]));
  }
  std::ranges::sort(turns, {}, &Range::begin);

  RenderedChat result{std::string(text.bytes()), StretchesOf(chat, text, turns)};
  // A template may write one message in several passes, of which the last ends it.
  std::map<jinja::Origin, Range> last_passes;
  for (const Range& turn : turns) last_passes[turn.origin] = turn;
  for (const auto& [i, turn] : last_passes) {
    const std::string ending = EndingOf(text, turn);
    // gpt-oss ends earlier answers as it ends reasoning, where generation must go on.
    const bool is_inner =
        !ending.empty() && ending != ending_ && after_reasoning_.starts_with(ending);
    if (IsAnswer(chat.messages[i]) && !is_inner) result.endings.insert(ending);
  }
  result.left_out = NoteOmissions(chat, text, source_, result.notes);
  return result;
}

}  // namespace octet
