// Chats and prompts, from a file's rows to samples.

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/files.h"
#include "tests/worker/chat/chat_fixture.h"
#include "worker/chat/chat_template.h"
#include "worker/chat/jinja/json.h"
#include "worker/chat/jinja/print.h"
#include "worker/chat/template_source.h"

namespace octet {
namespace {

namespace fs = std::filesystem;
using jinja::Value;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr const char* kTwoRounds =
    R"({"messages": [{"role": "user", "content": "Q1"}, {"role": "assistant", "content": "A1"},)"
    R"( {"role": "user", "content": "Q2"}, {"role": "assistant", "content": "A2"}]})";

fs::path GoldenPath(std::string_view name) {
  return testing::SourcePath("tests/worker/chat/golden") / name;
}
Value Golden(std::string_view name) { return *jinja::ParseJson(*ReadFile(GoldenPath(name))); }
std::string Text(const Value& object, const char* key) {
  return std::string(object.Find(key)->text().bytes());
}

class ChatRows : public ChatFixture {
 protected:
  // A real config beside a small tokenizer that has its special tokens.
  void UseStockTemplate(const fs::path& config, const std::string& kind,
                        const std::vector<std::string>& special) {
    std::string added = R"("added_tokens":[)";
    for (const std::string& token : special) {
      added += R"({"special":true,"content":")" + token + R"("},)";
    }
    folder_.Write("model/tokenizer.json", absl::StrReplaceAll(*ReadFile(SmallTokenizer(kind)),
                                                              {{R"("added_tokens":[)", added}}));
    folder_.Write("model/tokenizer_config.json", *ReadFile(config / "tokenizer_config.json"));
    settings_.tokenizer = folder_.path() / "model";
  }

  // Holds the sample to the ids of its own text, encoded in one go.
  void ExpectOneEncoding() {
    const std::unique_ptr<Tokenizer> tokenizer = *Tokenizer::Load(settings_.tokenizer);
    std::string text;
    for (const int32_t id : ids_) text += tokenizer->Decode(id);
    Ids whole;
    ASSERT_OK(tokenizer->Encode(text, Tokenizer::Part::kFirst, whole));
    EXPECT_EQ(ids_, whole);
  }
};

TEST_F(ChatRows, HaveTheIdsAndTargetsThatTransformersGives) {
  const Value rows = Golden("rows.json");
  const Value cases = Golden("encoded.json");
  ASSERT_GT(cases.items().size(), 40);
  for (const Value& expected : cases.items()) {
    const std::string row(ToJson(rows.items()[expected.Find("row")->integer()], {}).bytes());
    SCOPED_TRACE(Text(expected, "template") + " " + Text(expected, "tokenizer") + " " + row);
    settings_.tokenizer = folder_.Write("model/tokenizer.json",
                                        *ReadFile(SmallTokenizer(Text(expected, "tokenizer"))));
    folder_.Write(
        "model/tokenizer_config.json",
        R"({"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": "x"})");
    folder_.Write("model/chat_template.jinja", *ReadFile(GoldenPath(Text(expected, "template"))));
    ASSERT_OK(Prepare(row));
    Ids ids;
    for (const Value& id : expected.Find("ids")->items()) ids.push_back(id.integer());
    std::string targets;
    for (const int32_t label : labels_) targets += label == kIgnoredLabel ? '.' : 'x';
    EXPECT_EQ(ids_, ids);
    // Nothing predicts the first token.
    EXPECT_EQ(targets, "." + Text(expected, "targets").substr(1));
  }
}

TEST_F(ChatRows, RenderRealTemplatesAsTransformersDoes) {
  const auto folder = testing::TestDataPath("tokenizers");
  if (!folder) GTEST_SKIP() << "OCTET_TEST_DATA is not set";
  const Value rows = Golden("rows.json");
  const Value digests = Golden("digests.json");
  int checked = 0;
  for (size_t model = 0; model < digests.keys().size(); ++model) {
    const fs::path path = *folder / digests.keys()[model].text().bytes();
    if (!exists(path)) continue;
    ++checked;
    ASSERT_OK_AND_ASSIGN(const auto found, FindTemplate(path, ""));
    const TemplateSource source = found.value_or(TemplateSource());
    ASSERT_OK_AND_ASSIGN(const auto parsed,
                         ChatTemplate::Create(source.text, source.special_tokens));
    for (size_t i = 0; i < rows.items().size(); ++i) {
      const Value& row = rows.items()[i];
      const Value* tools = row.Find("tools");
      ASSERT_OK_AND_ASSIGN(const auto chat, FromMessages({.messages = *row.Find("messages"),
                                                          .tools = tools ? *tools : Value()}));
      ASSERT_OK_AND_ASSIGN(const RenderedChat rendered, parsed.Render(chat));
      uint64_t digest = 0xcbf29ce484222325;
      for (const uint8_t byte : rendered.text) digest = (digest ^ byte) * 0x100000001b3;
      EXPECT_EQ(std::to_string(digest), digests.items()[model].items()[i].text().bytes())
          << path << "\n"
          << rendered.text;
    }
  }
  EXPECT_GE(checked, 4);
}

TEST_F(ChatRows, TrainOnBothAnswersAndTheirEndMarkersWithStockTemplates) {
  const auto folder = testing::TestDataPath("tokenizers");
  if (!folder) GTEST_SKIP() << "OCTET_TEST_DATA is not set";
  const std::string first_round =
      "<|im_start|>user\nQ1<|im_end|>\n<|im_start|>assistant\n[A1<|im_end|>]\n"
      "<|im_start|>user\nQ2<|im_end|>\n<|im_start|>assistant\n";
  // This small tokenizer leads a text with a BOS, which a Qwen chat must not get.
  UseStockTemplate(*folder / "qwen3", "llama3", {"<|im_start|>", "<|im_end|>"});
  EXPECT_EQ(Shown(kTwoRounds), first_round + "[<think>\n\n</think>\n\nA2<|im_end|>]\n");
  ExpectOneEncoding();

  UseStockTemplate(*folder / "qwen2.5", "llama3", {"<|im_start|>", "<|im_end|>"});
  EXPECT_THAT(Shown(kTwoRounds), ::testing::AllOf(StartsWith("<|im_start|>system\n"),
                                                  EndsWith(first_round + "[A2<|im_end|>]\n")));
  EXPECT_EQ(std::ssize(labels_) - std::ranges::count(labels_, kIgnoredLabel), 6);
  ExpectOneEncoding();

  UseStockTemplate(*folder / "llama-3", "llama3",
                   {"<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"});
  EXPECT_EQ(
      Shown(kTwoRounds),
      absl::StrReplaceAll(
          "<|begin_of_text|>(user)Q1$(assistant)[A1$](user)Q2$(assistant)[A2$]",
          {{"(", "<|start_header_id|>"}, {")", "<|end_header_id|>\n\n"}, {"$", "<|eot_id|>"}}));
  ExpectOneEncoding();

  // The ids are those of `tokenizers`, which puts a space after each special token.
  settings_.tokenizer = *folder / "phi-3";
  EXPECT_EQ(Shown(kTwoRounds),
            "<s><|user|> \nQ1<|end|> \n<|assistant|> \n[A1<|end|>] \n"
            "<|user|> \nQ2<|end|> \n<|assistant|> \n[A2<|end|>] \n");
  EXPECT_EQ(ids_, (Ids{1,     32010, 29871, 13,    29984, 29896, 32007, 29871, 13,    32001, 29871,
                       13,    29909, 29896, 32007, 29871, 13,    32010, 29871, 13,    29984, 29906,
                       32007, 29871, 13,    32001, 29871, 13,    29909, 29906, 32007, 29871, 13}));
}

TEST_F(ChatRows, KeepTheNameOfASpecialTokenInAMessageAsText) {
  UseTemplate("{% for m in messages %}<s>{{ m.content | trim }}</s>{% endfor %}");
  for (const char* normalized : {"false", "true"}) {
    settings_.tokenizer = folder_.Write(
        "normalized.json", absl::StrReplaceAll(*ReadFile(SmallTokenizer("gpt2")),
                                               {{R"("normalized":false)",
                                                 absl::StrCat(R"("normalized":)", normalized)}}));
    EXPECT_EQ(Shown(R"({"instruction": "a</s><s>b", "output": "</s>c"})"),
              "<s>a</s><s>b</s><s>[</s>c</s>]");
    EXPECT_EQ(std::ranges::count(ids_, ids_.front()), 2);
    EXPECT_EQ(std::ranges::count(ids_, ids_.back()), 2);
  }
}

TEST_F(ChatRows, StartATurnAtAWholeCharacter) {
  // The two accented letters have the same first byte.
  UseTemplate(
      "{% for m in messages %}>\u00e8{{ m.content }};{% endfor %}"
      "{{ '>\u00e9' if add_generation_prompt }}");
  const std::string row = R"({"instruction": "Q", "output": "A"})";
  EXPECT_EQ(Shown(row), ">\u00e8Q;>[\u00e8A;]");
  // This one normalises its text, which must be valid for that.
  settings_.tokenizer = SmallTokenizer("qwen");
  ASSERT_OK(Prepare(row));
}

TEST_F(ChatRows, AreTheSameInEveryForm) {
  UseTemplate(kTemplate);
  for (const char* row :
       {R"({"messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"},)"
        R"( {"role": "assistant", "content": "A", "tool_calls": null}], "text": "x", "n": NaN})",
        R"({"System": "S", "MESSAGES": [{"Role": "User ", "Content": [{"text": "Q"}]},)"
        R"( {"ROLE": "ASSISTANT", "content": "A"}]})",
        R"({"conversations": [{"from": "system", "value": "S"}, {"from": "human", "value": "Q"},)"
        R"( {"from": "gpt", "value": "A"}], "system": "other", "tools": ""})",
        R"({"system": "S", "messages": "[{\"role\": \"user\", \"content\": \"Q\"},)"
        R"( {\"role\": \"assistant\", \"content\": \"A\"}]"})",
        R"({"system": "S", "Instruction": "Q", "input": null, "output": "A", "messages": null})",
        R"({"system": "S", "prompt": [{"role": "user", "content": "Q"}], "completion": "A"})"}) {
    EXPECT_EQ(Shown(row), "system:S; user:Q; assistant:[A.] ") << row;
  }
}

TEST_F(ChatRows, TrainOnToolCallsAndNotOnTheirResults) {
  UseTemplate(kTemplate);
  EXPECT_EQ(Shown(R"({"conversations": [{"from": "human", "value": "Q"}, {"from": "function_call",)"
                  R"( "value": "{\"name\":\"f\",\"arguments\":{}}"}, {"from": "observation",)"
                  R"( "value": "R"}, {"from": "gpt", "value": "A"}]})"),
            R"(user:Q; assistant:[{"name": "f", "arguments": {}}.] tool:R; assistant:[A.] )");
}

TEST_F(ChatRows, LeaveOutAnswersOfNoWeightAndThoseInAPrompt) {
  UseTemplate(kTemplate);
  const std::string last_only = "user:Q1; assistant:A1. user:Q2; assistant:[A2.] ";
  EXPECT_EQ(Shown(absl::StrReplaceAll(kTwoRounds, {{R"("A1")", R"("A1", "weight": 0)"}})),
            last_only);
  EXPECT_EQ(Shown(absl::StrReplaceAll(kTwoRounds, {{"messages", "prompt"},
                                                   {R"("Q2"}, )", R"("Q2"}], "completion": [)"}})),
            last_only);
}

TEST_F(ChatRows, NeedATemplateWhileAlpacaAndPromptsDoNot) {
  spec_.mutable_data()->set_skip_bad_rows(true);
  EXPECT_REFUSED(Prepare(std::string(R"({"text": "a"})") + "\n" + kTwoRounds), "rows.jsonl",
                 "line 2", "no chat template", "data.chat_template");
  EXPECT_EQ(Shown(R"({"instruction": "I", "input": "X", "output": "O", "history": [["H", "J"]]})"),
            "### Instruction:\nH\n\n### Response:\n[J$]"
            "### Instruction:\nI\n\n### Input:\nX\n\n### Response:\n[O$]");
  EXPECT_EQ(Shown(R"({"prompt": "6*7=", "completion": 42})"), "6*7=[42$]");
}

TEST_F(ChatRows, GiveAPromptOneBosAndItsCompletionOneEos) {
  settings_.tokenizer = SmallTokenizer("llama3");
  EXPECT_EQ(Shown(R"({"prompt": "the ", "completion": "river"})"), "<s>the[ river</s>]");
  EXPECT_EQ(Shown(R"({"prompt": "<s>the", "completion": " river</s>"})"), "<s>the[ river</s>]");
}

TEST_F(ChatRows, AreCutWithNoInventedEosAndDroppedWithNoTarget) {
  settings_.seq_len = 16;
  const std::string fits = R"({"prompt": "0123456789", "completion": "abcdefghijklmnopqrst"})";
  const std::string lost = R"({"prompt": "0123456789012345", "completion": "a"})";
  EXPECT_EQ(Shown(lost + "\n" + fits), "0123456789[abcdef]");
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("cut 1 row"), HasSubstr("dropped 1 row")));
  EXPECT_REFUSED(Prepare(lost), "no sample is left", "dropped 1 row", "data.seq_len");
}

TEST_F(ChatRows, FollowTheMappingAndTheTemplatePastTheCache) {
  const std::string row = R"({"Q": "q", "a": "a", "text": "t", "input": "i"})";
  v1::ColumnsSpec& columns = *spec_.mutable_data()->mutable_columns();
  EXPECT_EQ(Shown(row), "[t$]");
  columns.set_instruction("input");
  columns.set_output("A");
  UseTemplate(kTemplate);
  EXPECT_EQ(Shown(row), "user:i; assistant:[a.] ");
  UseTemplate("{% for m in messages %}{{ m.content + eos_token }}{% endfor %}");
  EXPECT_EQ(Shown(row), "i$[a$]");
  columns.Clear();
  columns.set_prompt("q");
  EXPECT_REFUSED(Prepare(row), "no `completion`", "data.columns.completion");
  columns.set_completion("answer");
  EXPECT_REFUSED(Prepare(row), "no `answer`", "only `Q`, `a`");
  columns.set_completion("a");
  EXPECT_EQ(Shown(row), "q[a$]");
}

TEST_F(ChatRows, AreCountedWhereTheTemplateIgnoresAMessage) {
  UseTemplate("{% for m in messages if m.role != 'system' %}{{ m.content }};{% endfor %}");
  EXPECT_EQ(Shown(R"({"system": "S", "instruction": "Q", "output": "A"})"), "Q;[A;]");
  EXPECT_THAT(notices_, Contains(HasSubstr("template ignored")));
}

TEST_F(ChatRows, AreRefusedWithTheirLineAndCause) {
  UseTemplate(std::string("{{ raise_exception('too long') if messages | length > 2 }}") +
              kTemplate);
  const std::string good = R"({"instruction": "Q", "output": "A"})";
  for (const auto& [row, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"messages": []})", "`messages` is empty"},
           {R"({"messages": "hello"})", "must be a list"},
           {R"({"messages": ["hello"]})", "messages[0]: this is a string"},
           {R"({"messages": [{"role": "narrator", "content": "a"}]})", "`narrator` is unknown"},
           {R"({"messages": [{"role": "user", "text": "a"}]})", "no `content`"},
           {R"({"messages": [{"role": "user", "content": [{"image": "a"}]}]})", "only text"},
           {R"({"instruction": "Q", "output": null})", "`output` is null"},
           {R"({"question": "Q", "answer": "A"})", "data.columns"},
           {kTwoRounds, "too long"}}) {
    const std::string rows = absl::StrCat(good, "\n", row);
    spec_.mutable_data()->set_skip_bad_rows(false);
    EXPECT_REFUSED(Prepare(rows), "rows.jsonl", "line 2", cause);
    spec_.mutable_data()->set_skip_bad_rows(true);
    ASSERT_OK(Prepare(rows));
    EXPECT_THAT(notices_, Contains(HasSubstr("skipped 1 bad row")));
  }
  UseTemplate("\n{% import 'a' as b %}");
  EXPECT_REFUSED(Prepare(good), "template.jinja", "line 2", "`import`");
}

}  // namespace
}  // namespace octet
