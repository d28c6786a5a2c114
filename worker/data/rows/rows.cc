#include "worker/data/rows/rows.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/refuse.h"
#include "octet/v1/job_spec.pb.h"
#include "worker/chat/chat_encoder.h"
#include "worker/chat/jinja/json.h"
#include "worker/chat/preference.h"
#include "worker/chat/values.h"
#include "worker/data/dataset.h"
#include "worker/data/rows/cells.h"
#include "worker/data/rows/token_row.h"
#include "worker/tokenizer/unicode.h"

namespace octet {
namespace {

using Json = nlohmann::json;

constexpr absl::string_view kRowForms =
    R"(each line must be one object, such as {"text": "..."} or {"input_ids": [5, 6, 2]})";

// `at` is the byte where parsing stopped.
absl::Status RefuseSyntax(std::string_view line, size_t at) {
  const absl::string_view bare = absl::StripAsciiWhitespace({line.data(), line.size()});
  if (absl::StartsWith(bare, "[") || bare == "{") {
    return Refuse("this is a JSON ", bare == "{" ? "object over several lines" : "array",
                  ", not JSONL; convert the file with `jq -c ", bare == "{" ? "." : "'.[]'", "`");
  }
  constexpr size_t kAround = 20;
  const size_t begin = CharacterStart(line, at - std::min(at, kAround));
  const size_t end = at + kAround < line.size() ? CharacterStart(line, at + kAround) : line.size();
  std::string excerpt(line.substr(begin, end - begin));
  std::replace_if(excerpt.begin(), excerpt.end(), absl::ascii_iscntrl, '?');
  return Refuse("not valid JSON ",
                at < line.size() ? absl::StrCat("at column ", at + 1) : "as it ends too early",
                ", near `", excerpt, "`; mend or remove the line: ", kRowForms);
}

// Python writes NaN and Infinity, which JSON lacks. Here they become null.
std::string WithoutNonFiniteNumbers(std::string_view line) {
  std::string result;
  bool in_string = false;
  while (!line.empty()) {
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (in_string || !line.starts_with(word)) continue;
      line.remove_prefix(word.size());
      result += "null";
    }
    if (line.starts_with('"')) in_string = !in_string;
    const std::string_view next = line.substr(0, line.starts_with('\\') ? 2 : 1);
    result += next;
    line.remove_prefix(next.size());
  }
  return result;
}

absl::StatusOr<Json> ParseJson(std::string_view line) {
  Json value = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!value.is_discarded()) return value;
  const std::string plain = WithoutNonFiniteNumbers(line);
  try {
    return Json::parse(plain);
  } catch (const Json::parse_error& error) {
    return RefuseSyntax(plain, std::clamp<size_t>(error.byte, 1, plain.size() + 1) - 1);
  } catch (const Json::out_of_range&) {
    return Refuse("a number is too large to read; mend or remove the line");
  }
}

// A row's cells as templates take them.
class ChatCells {
 public:
  // Parses the line again, as templates print an object's keys in the order that they have there.
  static absl::StatusOr<ChatCells> Of(std::string_view line, Cells& cells) {
    absl::StatusOr<jinja::Value> object = jinja::ParseJson(line);
    if (!object.ok()) object = jinja::ParseJson(WithoutNonFiniteNumbers(line));
    if (!object.ok()) return object.status();
    return ChatCells(*std::move(object), cells);
  }

  // Uses the role's cell.
  jinja::Value operator()(Role role) const {
    return cells_->Use(role) == nullptr ? jinja::Value() : *object_.Find(cells_->NameOf(role));
  }
  bool Has(const std::string& column) const { return object_.Find(column) != nullptr; }
  // Uses those that every form of chat may have.
  ChatColumns Common() const {
    const ChatCells& use = *this;
    ChatColumns row = {.system = use(Role::kSystem),
                       .tools = use(Role::kTools),
                       .chat_template_kwargs = use(Role::kTemplateArguments)};
    if (!row.tools.is_true()) row.functions = use(Role::kFunctions);
    return row;
  }

 private:
  ChatCells(jinja::Value object, Cells& cells) : object_(std::move(object)), cells_(&cells) {}

  jinja::Value object_;
  Cells* cells_;
};

absl::StatusOr<Conversation> ReadChat(std::string_view line, const v1::ColumnsSpec& mapped,
                                      Cells& cells) {
  OCTET_ASSIGN_OR_RETURN(const ChatCells use, ChatCells::Of(line, cells));
  const RowForm form = cells.layout().form;
  if (form == RowForm::kSegments) return FromSegments(use(Role::kSegments));

  ChatColumns row = use.Common();
  if (form == RowForm::kMessages) {
    row.messages = use(Role::kMessages);
    return FromMessages(row);
  }
  if (form == RowForm::kAlpaca) {
    row.instruction = use(Role::kInstruction);
    row.input = use(Role::kInput);
    row.output = use(Role::kOutput);
    row.history = use(Role::kHistory);
    return FromAlpaca(row);
  }
  row.prompt = use(Role::kPrompt);
  row.completion = use(Role::kCompletion);
  // A job that names the prompt's columns has named all of them.
  if (!cells.layout().is_mapped || !mapped.input().empty()) row.input = use(Role::kInput);
  return FromPromptAndCompletion(row);
}

// Refuses a row that only KTO can use.
absl::Status CheckVerdict(const Cells& cells, const Row& row) {
  const RowForm form = cells.layout().form;
  if (const Json* verdict = cells.Peek(Role::kVerdict); verdict != nullptr && row.chat) {
    const std::string name = cells.NameOf(Role::kVerdict);
    const std::string word = verdict->is_string()      ? verdict->get<std::string>()
                             : verdict->is_primitive() ? verdict->dump()
                                                       : "";
    // Outside TRL's form, a `label` of 0 is more often a class.
    const bool may_be_number =
        form == RowForm::kPromptAndCompletion || absl::StrContains(name, "kto");
    if (ReadFlag(jinja::Value::String(word)) == false &&
        (may_be_number || absl::EqualsIgnoreCase(word, "false"))) {
      return Refuse(QuotedName(name), " marks the answer as a bad one, and Octet has no KTO; ",
                    "set data.skip_bad_rows to train on the good answers ",
                    "alone, or rename the column if it means something else");
    }
  }
  return absl::OkStatus();
}

// axolotl's pairs may have the user's text where a chat would be.
bool HasQuestionForMessages(const Cells& cells) {
  if (cells.layout().form != RowForm::kMessages || cells.Peek(Role::kChosen) == nullptr)
    return false;
  const Json* messages = cells.Peek(Role::kMessages);
  // That text is empty.
  if (messages == nullptr) return true;
  return messages->is_string() &&
         !AsMessages(jinja::Value::String(messages->get<std::string>())).is_list();
}

// Whether a row that was read in another form is a pair, and that form only its prompt.
bool IsPromptOfPair(const Cells& cells, const Row& row) {
  const RowForm form = cells.layout().form;
  if (cells.layout().is_mapped && form != RowForm::kMessages) return false;
  const bool has_chosen = cells.Peek(Role::kChosen) != nullptr;
  const bool has_rejected = cells.Peek(Role::kRejected) != nullptr;
  if (!row.chat) return has_chosen && has_rejected && form != RowForm::kTokens;
  return (has_chosen || has_rejected) && !row.chat->targets.empty() && !row.chat->targets.back();
}

Row RowOf(Conversation chat, Cells& cells) {
  if (chat.lacks_system) cells.Unuse(Role::kSystem);
  if (chat.lacks_input) cells.Unuse(Role::kInput);
  if (chat.messages.empty()) {
    for (const Role role : {Role::kTools, Role::kFunctions, Role::kTemplateArguments}) {
      cells.Unuse(role);
    }
  }
  RowNotes notes = std::exchange(chat.notes, {});
  return Row{.chat = std::move(chat), .notes = std::move(notes)};
}

absl::StatusOr<Row> ReadPair(std::string_view line, const v1::ColumnsSpec& mapped, Cells& cells) {
  OCTET_ASSIGN_OR_RETURN(const ChatCells use, ChatCells::Of(line, cells));
  ChatColumns columns = use.Common();
  columns.input = use(Role::kInput);
  if (cells.Peek(Role::kPrompt) != nullptr && !mapped.has_messages() && !mapped.has_instruction()) {
    columns.prompt = use(Role::kPrompt);
  } else if (cells.Peek(Role::kMessages) != nullptr && !mapped.has_instruction()) {
    columns.messages = use(Role::kMessages);
  } else {
    columns.instruction = use(Role::kInstruction);
    columns.history = use(Role::kHistory);
    // One that is null counts as empty, and not as left out.
    if (use.Has(mapped.has_prompt() ? mapped.prompt() : "prompt"))
      columns.prompt = jinja::Value::String("");
  }
  OCTET_ASSIGN_OR_RETURN(auto sides,
                         FromPreferencePair(columns, use(Role::kChosen), use(Role::kRejected)));
  Row row = RowOf(std::move(sides[0]), cells);
  row.rejected = std::make_unique<Row>(RowOf(std::move(sides[1]), cells));
  return row;
}

absl::StatusOr<Row> ReadRow(std::string_view line, const v1::ColumnsSpec& mapped,
                            const DataSettings& settings, Cells& cells) {
  if (const RowForm form = cells.layout().form;
      settings.masked_lm && form != RowForm::kTokens && form != RowForm::kText) {
    return Refuse(
        "masked LM trains on rows of `text` or of `input_ids`, and this one has a prompt and an "
        "answer; name its text in data.columns.text");
  }
  if (cells.layout().form == RowForm::kPair) return ReadPair(line, mapped, cells);
  if (cells.layout().form == RowForm::kTokens) return ReadTokenRow(cells, settings);
  if (cells.layout().form == RowForm::kText) {
    Json& text = *cells.Use(Role::kText);
    if (text.is_string()) return Row{.text = std::move(text.get_ref<std::string&>())};
    return Refuse("`", cells.NameOf(Role::kText), "` is a JSON ", text.type_name(),
                  "; it must be a string");
  }
  OCTET_ASSIGN_OR_RETURN(Conversation chat, ReadChat(line, mapped, cells));
  return RowOf(std::move(chat), cells);
}

}  // namespace

absl::StatusOr<Row> ParseRow(std::string_view line, const v1::ColumnsSpec& columns,
                             const DataSettings& settings) {
  OCTET_ASSIGN_OR_RETURN(Json object, ParseJson(line));
  if (!object.is_object()) return Refuse("this is a JSON ", object.type_name(), "; ", kRowForms);
  OCTET_ASSIGN_OR_RETURN(Cells cells, Cells::Of(object, columns, settings.pairs == Pairs::kAll));
  if (HasQuestionForMessages(cells)) {
    OCTET_ASSIGN_OR_RETURN(cells, Cells::Of(object, columns, /*as_pair=*/true));
  }
  OCTET_ASSIGN_OR_RETURN(Row row, ReadRow(line, columns, settings, cells));
  if (row.rejected == nullptr && !settings.masked_lm && IsPromptOfPair(cells, row)) {
    OCTET_ASSIGN_OR_RETURN(cells, Cells::Of(object, columns, /*as_pair=*/true));
    OCTET_ASSIGN_OR_RETURN(row, ReadPair(line, columns, cells));
  }
  if (row.rejected == nullptr) {
    OCTET_RETURN_IF_ERROR(CheckVerdict(cells, row));
    if (cells.Peek(Role::kRejected) != nullptr) {
      row.notes.emplace_back(
          "a preference pair is trained on as one plain sample; objective.kind: dpo trains on both "
          "sides");
    }
  } else if (settings.pairs == Pairs::kNone) {
    return Refuse("the row is a preference pair, which neither objective.kind: causal_lm nor a ",
                  "session takes; to train on the ",
                  "chosen answers alone, set data.columns to {prompt: prompt, completion: chosen} ",
                  "or {messages: chosen}");
  }
  for (const std::string_view name : cells.Unused()) {
    row.notes.push_back("the column " + QuotedName(name) + " is not used");
  }
  return row;
}

absl::Status EncodeChat(const ChatEncoder& encoder, Tokenizer& tokenizer, int64_t vocab_size,
                        Row& row) {
  OCTET_ASSIGN_OR_RETURN(EncodedChat encoded,
                         encoder.Encode(*std::exchange(row.chat, {}), tokenizer));
  row.input_ids = std::move(encoded.tokens.ids);
  row.partly_rendered = encoded.left_out;
  row.end_tokens = std::move(encoded.end_tokens);
  row.notes.insert(row.notes.end(), encoded.notes.begin(), encoded.notes.end());
  for (size_t i = 0; i < row.input_ids.size(); ++i) {
    const int32_t id = row.input_ids[i];
    if (id >= vocab_size) {
      return absl::FailedPreconditionError(absl::StrCat(
          "token ", i, " of the chat has id ", id, ", outside the model's vocabulary (0 to ",
          vocab_size - 1, "); use the model's own tokenizer, or a larger vocab_size"));
    }
    row.labels.push_back(i > 0 && encoded.tokens.marks[i] ? id : kIgnoredLabel);
  }
  if (row.rejected == nullptr) return absl::OkStatus();
  OCTET_RETURN_IF_ERROR(EncodeChat(encoder, tokenizer, vocab_size, *row.rejected));
  row.partly_rendered |= row.rejected->partly_rendered;
  row.notes.insert(row.notes.end(), row.rejected->notes.begin(), row.rejected->notes.end());
  return absl::OkStatus();
}

}  // namespace octet
