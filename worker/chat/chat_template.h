#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/status.h"
#include "worker/chat/conversation.h"
#include "worker/chat/jinja/template.h"
#include "worker/tokenizer/tokenizer.h"

namespace octet {

struct RenderedChat {
  // As transformers' `apply_chat_template` gives it.
  std::string text;
  // Marked where it is trained on, and literal where it came from the row.
  std::vector<Stretch> stretches;
  // What the template writes at the end of the answers that are trained on. One may be empty.
  std::set<std::string> endings;
  // Whether the template ignored some of a message's text or reasoning, a tool call or the tools.
  bool left_out = false;
  RowNotes notes;
};

// Renders a whole chat once, and finds the assistant's turns in it. A turn is what the template
// writes for the message, less the header that it also writes as a generation prompt, and less the
// white space after the end marker. Safe to share between threads.
class ChatTemplate {
 public:
  // `special_tokens` are by variable, such as `bos_token`.
  static absl::StatusOr<ChatTemplate> Create(
      std::string_view source, const std::map<std::string, std::string>& special_tokens);

  absl::StatusOr<RenderedChat> Render(const Conversation& chat) const;
  // The chat and then the generation prompt. Only the text and its stretches are filled in.
  absl::StatusOr<RenderedChat> RenderPrompt(const Conversation& chat) const;

 private:
  // Its `origin` is the number of a message.
  using Range = jinja::Rendering::Pass;

  explicit ChatTemplate(jinja::Template parsed) : template_(std::move(parsed)) {}

  absl::Status LearnHeaderAndEnding();
  std::string TextAfterReasoning(Conversation chat) const;
  bool NeedsArgumentsAsText() const;
  absl::StatusOr<jinja::Rendering> Run(const Conversation& chat, bool generation_prompt) const;
  Range Narrow(const jinja::Text& text, Range turn) const;

  jinja::Template template_;
  std::string source_;
  std::map<std::string, std::string> special_tokens_;
  // What comes before an answer in its turn, and what follows the last answer of a chat.
  std::string header_;
  std::string ending_;
  std::string after_reasoning_;
  // Whether a call's arguments that are a string of JSON reach the template as an object.
  bool parses_arguments_ = false;
};

}  // namespace octet
