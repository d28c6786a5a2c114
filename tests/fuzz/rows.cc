#include "worker/data/rows/rows.h"

#include <algorithm>

#include "octet/v1/job_spec.pb.h"
#include "tests/fuzz/target.h"
#include "worker/chat/chat_encoder.h"
#include "worker/tokenizer/unicode.h"

namespace octet::fuzz {
namespace {

constexpr int64_t kVocabSize = 257;
constexpr std::string_view kTemplate =
    "{{ tools | tojson if tools }}{% for m in messages %}{{ m.role }}:{{ m.reasoning_content }}"
    "{{ m.content | trim }}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}"
    "{{ eos_token }}{% endfor %}{{ 'assistant:' if add_generation_prompt }}";

absl::Status CheckSample(const Row& row) {
  const auto is_id = [](int32_t id) { return id >= 0 && id < kVocabSize; };
  OCTET_RETURN_IF_ERROR(
      Holds(std::ranges::all_of(row.input_ids, is_id), "ids are in the vocabulary"));
  OCTET_RETURN_IF_ERROR(Holds(row.labels.empty() || row.labels.size() == row.input_ids.size(),
                              "each id has a label, or none has"));
  const std::vector<size_t>& ends = row.sequence_ends;
  OCTET_RETURN_IF_ERROR(
      Holds(ends.empty() || (std::ranges::is_sorted(ends) && ends.back() == row.input_ids.size()),
            "a row's sequences lie end to end"));
  return row.rejected == nullptr ? absl::OkStatus() : CheckSample(*row.rejected);
}

absl::Status ParseOneRow(std::string_view bytes, const std::filesystem::path& scratch) {
  OCTET_ASSIGN_OR_RETURN(
      Row row, ParseRow(bytes.substr(0, ValidUtf8Length(bytes)), {}, {.vocab_size = kVocabSize}));
  if (row.chat) {
    static const std::unique_ptr<Tokenizer> tokenizer = *Tokenizer::Load("bytes");
    static const ChatEncoder encoder("bytes", Put(scratch / "chat.jinja", kTemplate), *tokenizer);
    OCTET_RETURN_IF_ERROR(EncodeChat(encoder, *tokenizer, kVocabSize, row));
  }
  return CheckSample(row);
}

absl::Status FindTurns(std::string_view bytes, const std::filesystem::path& /*scratch*/) {
  OCTET_ASSIGN_OR_RETURN(const ChatTemplate parsed,
                         ChatTemplate::Create(bytes, {{"eos_token", "</s>"}}));
  Conversation chat;
  for (const char* role : {"system", "user", "assistant", "user", "assistant"})
    chat.Add(Message::Of(role, " caf\u00e9\n"), /*is_target=*/chat.messages.size() > 1);
  OCTET_ASSIGN_OR_RETURN(const RenderedChat rendered, parsed.Render(chat));
  size_t end = 0;
  for (const Stretch& stretch : rendered.stretches) {
    OCTET_RETURN_IF_ERROR(Holds(stretch.end > end, "no stretch is empty"));
    end = stretch.end;
    OCTET_RETURN_IF_ERROR(
        Holds(CharacterStart(rendered.text, end) == end, "no stretch splits a character"));
  }
  return Holds(end == rendered.text.size(), "the stretches cover the text");
}

}  // namespace

Target Rows() {
  return {
      {R"({"input_ids": [1, 2, 3, 4, 0], "labels": "[-100, 2, 3, 4, 5]", "loss_mask": [0, 1, 1, true, 0],
  "attention_mask": [1, 1, 2, 2, 0], "seq_lengths": [2, 2], "position_ids": [0, 1, 0, 1, 0]})",
       R"({"system": "S", "tools": [{"function": {"parameters": {"properties": {"a": null}}}}],
  "messages": [{"role": "user", "content": [{"text": "Q", "train": true}]},
    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"a\": 1}"}}]},
    {"from": "observation", "value": {"n": NaN}},
    {"role": "assistant", "content": "\u00e9a", "reasoning_content": "R",
     "train_detail": [{"begin_offset": 1, "end_offset": 1, "train": true}]}]})",
       R"({"instruction": "I", "input": "X", "output": "O", "history": [["H", "J"]], "label": 1})",
       R"({"prompt": "P", "completion": [{"role": "assistant", "content": "A", "weight": 1}]})",
       R"({"messages": "Q", "chosen": "good", "rejected": "bad"})",
       R"({"chosen": "Q: good", "rejected": "Q: bad"})",
       R"({"chosen": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}],
  "rejected": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "B"}]})",
       R"({"segments": [{"label": false, "text": "a"}, {"label": true, "text": "b"}]})"},
      ParseOneRow};
}

Target Turns() {
  return {{std::string(kTemplate),
           "{% for m in messages %}\u00e8{{ m.content }}{% endfor %}{{ '\u00e9' if "
           "add_generation_prompt }};",
           "{% for i in range(messages | length) %}[{{ messages[i].content }}] {% endfor %}"},
          FindTurns};
}

}  // namespace octet::fuzz
