// What a chat row says about its targets and its content is obeyed, or else named.

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tests/worker/chat/chat_fixture.h"

namespace octet {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// JSON in which ' stands for a quote, and ` for a quote inside a string.
std::string Json(const std::string& text) {
  return absl::StrReplaceAll(text, {{"'", "\""}, {"`", "\\\""}});
}

// A question, and an answer with these keys. `columns` follow the messages.
std::string Answer(const std::string& keys, const std::string& columns = "") {
  return Json(absl::StrCat("{'messages': [{'role': 'user', 'content': 'Q'}, {'role': 'assistant', ",
                           keys, "}]", columns, "}"));
}

class RowMeaning : public ChatFixture {
 protected:
  RowMeaning() {
    UseTurn(
        "{{ m.reasoning_content }}{{ m.content }}"
        "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}");
  }

  // A template that writes `turn` and an EOS for each message `m`.
  void UseTurn(const std::string& turn, const std::string& start = "") {
    UseTemplate(start + "{% for m in messages %}{{ m.role[0] }}:" + turn +
                "{{ eos_token }}{% endfor %}");
  }
};

TEST_F(RowMeaning, ATurnIsMaskedUnderEachTrainersName) {
  const auto chat = [](const std::string& flag) {
    return Answer("'content': 'A', " + flag + "}, {'role': 'assistant', 'content': 'B'");
  };
  for (const char* off : {"'weight': 0", "'weight': '0'", "'loss_weight': 0.0", "'train': false",
                          "'Training': 'False'", "'loss': false", "'step_loss_mask': 0",
                          "'masked': true", "'weight': 1, 'train': false"}) {
    EXPECT_EQ(Shown(chat(off)), "u:Q$a:A$a:[B$]") << off;
    EXPECT_THAT(notices_, IsEmpty());
  }
  for (const char* on :
       {"'loss_weight': 1.0", "'train': true", "'masked': false", "'train': null"}) {
    EXPECT_EQ(Shown(chat(on)), "u:Q$a:[A$]a:[B$]") << on;
  }
  EXPECT_REFUSED(Prepare(chat("'loss_weight': 0.5")), "`loss_weight`", "0 or 1");
  EXPECT_REFUSED(Prepare(chat("'mask': 1")), "`mask`", "`weight`");
}

TEST_F(RowMeaning, AQuestionIsTrainedOnIfItAsksButNotForItsWeight) {
  const std::string row = Answer("'content': 'A'");
  EXPECT_EQ(Shown(absl::StrReplaceAll(row, {{R"("Q")", R"("Q", "train": true)"}})), "u:[Q$]a:[A$]");
  EXPECT_EQ(Shown(absl::StrReplaceAll(row, {{R"("Q")", R"("Q", "weight": 1)"}})), "u:Q$a:[A$]");
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("`weight` of 1 is not used")));
}

TEST_F(RowMeaning, APartOfAnAnswerIsMaskedByItsFlagOrByItsCharacters) {
  for (const char* keys :
       {"'content': [{'text': '\u00e9a', 'train': false}, 'bc', {'value': 'd', 'weight': 0}]",
        "'content': '\u00e9abcd', 'train_detail': [{'begin_offset': 0, 'end_offset': 1, 'train': "
        "false}, {'begin_offset': 2, 'end_offset': 3, 'train': true}]"}) {
    EXPECT_EQ(Shown(Answer(keys)), "u:Q$a:\u00e9a[bc]d[$]") << keys;
    EXPECT_THAT(notices_, IsEmpty());
  }
  EXPECT_EQ(Shown(Answer("'content': 'ab', 'training_detail': [{'begin_offset': 1, 'end_offset': "
                         "9223372036854775807, 'train': true}]")),
            "u:Q$a:a[b$]");
  EXPECT_EQ(Shown(Answer("'content': 'A', 'reasoning_content': [{'text': 'R', 'train': false}]")),
            "u:Q$a:R[A$]");
  EXPECT_REFUSED(Prepare(Answer("'content': 'A', 'train_detail': [{'train': true}]")),
                 "`train_detail`", "begin_offset");
}

TEST_F(RowMeaning, SegmentsAreTrainedOnByTheirLabelWithNothingAdded) {
  EXPECT_EQ(Shown(Json("{'segments': [{'label': false, 'text': 'ab'}, {'label': true, 'text': "
                       "'c<|endoftext|>'}]}")),
            "ab[c$]");
  EXPECT_THAT(end_tokens_, ElementsAre(kBytesEos));
}

TEST_F(RowMeaning, ACallIsTheSameInEverySpelling) {
  for (const char* keys :
       {"'tool_calls': [{'function': {'name': 'f', 'arguments': {'z': 1, 'a': 2}}}]",
        "'tool_calls': [{'function': {'name': 'f', 'arguments': '{`z`:1,`a`:2}'}}]",
        "'tool_calls': '[{`function`: {`name`: `f`, `arguments`: {`z`: 1, `a`: 2}}}]'",
        "'content': null, 'function_call': {'name': 'f', 'arguments': '{`z`:1,`a`:2}'}",
        "'content': [{'type': 'tool_call', 'value': '{`name`:`f`,`arguments`:{`z`:1,`a`:2}}'}]"}) {
    EXPECT_EQ(Shown(Answer(keys)), Json("u:Q$a:[{'name': 'f', 'arguments': {'z': 1, 'a': 2}}$]"))
        << keys;
    EXPECT_THAT(notices_, IsEmpty());
  }
}

TEST_F(RowMeaning, ArgumentsStayAStringForATemplateThatPastesThemIn) {
  for (const char* paste : {"'(' + c.function.arguments", "'(' ~ c.function.arguments"}) {
    UseTurn(
        absl::StrCat("{{ m.content }}{% for c in m.tool_calls %}{{ ", paste, " }}{% endfor %}"));
    EXPECT_EQ(Shown(Answer("'tool_calls': [{'function': {'arguments': '{`z`:1}'}}]")),
              Json("u:Q$a:[({'z':1}$]"));
  }
}

TEST_F(RowMeaning, NullsThatArrowFilledInAreLeftOutAndNamed) {
  EXPECT_EQ(Shown(Answer("'tool_calls': [{'function': {'arguments': {'a': null, 'b': [null]}}}]")),
            Json("u:Q$a:[{'arguments': {'b': [null]}}$]"));
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("null arguments")));
  EXPECT_EQ(Shown(Answer("'tool_calls': [{'function': {'arguments': '{`a`: null}'}}]")),
            Json("u:Q$a:[{'arguments': {'a': null}}$]"));

  UseTurn("{{ m.content }}", "{% if tools %}{{ tools[0].function | tojson }}{% endif %}");
  const std::string meant = "{'parameters': {'properties': {'a': {'default': null}}}}";
  EXPECT_EQ(Shown(Answer("'content': 'A'", ", 'functions': [" + meant + "]")),
            Json(meant + "u:Q$a:[A$]"));
  EXPECT_EQ(Shown(Answer("'content': 'A'",
                         ", 'tools': [{'function': {'parameters': {'properties': {'b': null}}}}]")),
            Json("{'parameters': {'properties': {}}}u:Q$a:[A$]"));
}

TEST_F(RowMeaning, ContentPartsAndJsonInStringsAreRead) {
  for (const std::string& row :
       {Answer("'content': [{'type': 'reasoning', 'value': 'R'}, {'type': 'text', 'value': 'A'}]"),
        Answer("'content': [{'type': 'thinking', 'thinking': 'R'}, {'type': 'output_text', "
               "'text': 'A', 'image': null}]"),
        Answer("'content': {'type': 'text', 'text': 'RA'}"),
        Json("{'prompt': '[{`role`: `user`, `content`: `Q`}]', 'completion': '[{`role`: "
             "`assistant`, `content`: `RA`}]'}"),
        Json("{'messages': ['{`role`: `user`, `content`: `Q`}', {'from': 'gpt', 'value': "
             "'RA'}]}")}) {
    EXPECT_EQ(Shown(row), "u:Q$a:[RA$]") << row;
    EXPECT_THAT(notices_, IsEmpty());
  }
}

TEST_F(RowMeaning, APartOfAnAnswerThatTheTemplateDropsIsCounted) {
  const std::string call = "{'function': {'name': 'f'}}";
  struct Case {
    std::string turn;
    std::string keys;
    std::string lost;
  };
  for (const auto& [turn, keys, lost] : std::vector<Case>{
           {"{{ m.tool_calls or m.content }}", "'content': 'A', 'tool_calls': " + call, "content"},
           {"{{ m.content }}", "'content': 'A', 'tool_calls': " + call, "tool_calls"},
           {"{{ m.content }}{{ m.tool_calls[0] if m.tool_calls }}",
            absl::StrCat("'tool_calls': [", call, ", ", call, "]"), "tool_calls"},
           {"{{ m.content }}", "'content': 'A', 'reasoning_content': 'R'", "reasoning_content"},
           {"{{ m.content.split('|')[-1] }}", "'content': 'R|A'", "content"}}) {
    UseTurn(turn);
    ASSERT_OK(Prepare(Answer(keys)));
    EXPECT_EQ(counts_.partly_rendered_rows, 1) << turn;
    EXPECT_THAT(notices_, ElementsAre(AllOf(HasSubstr("in 1 row"), HasSubstr("`" + lost + "`"))));
  }
  UseTurn("{{ m.content.split('|') | map('trim') | join('|') }}");
  EXPECT_EQ(Shown(Answer("'content': ' R | A\u3000'")), "u:Q$a:[R|A$]");
  EXPECT_THAT(notices_, IsEmpty());
}

TEST_F(RowMeaning, KeysAndColumnsThatGoUnusedAreNamed) {
  UseTurn("{{ m.content }}{{ m.name }}{{ '!' if m.loud }}{{ '?' if shy }}");
  const std::string row = Answer("'content': 'A', 'name': 'N', 'loud': true, 'id': 'x', 'n': 1",
                                 ", 'text': 'T', 'chat_template_kwargs': {'shy': false, 'k': 1}");
  EXPECT_EQ(Shown(row + "\n" + row), "u:Q$a:[AN!$]");
  EXPECT_EQ(counts_.partly_rendered_rows, 0);
  EXPECT_THAT(notices_, ElementsAre("data.train: in 2 rows, the column `text` is not used",
                                    HasSubstr("`id`"), HasSubstr("`k`"), HasSubstr("`n`")));

  ASSERT_OK(
      Prepare(Json("{'system': 'other', 'messages': [{'role': 'system', 'content': 'S'}, "
                   "{'role': 'assistant', 'content': 'A'}]}")));
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("`system` is not used")));
  ASSERT_OK(Prepare(Json("{'prompt': 'Q', 'completion': 'A', 'tools': [1], 'history': [1]}")));
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("`history`"), HasSubstr("`tools`")));
}

TEST_F(RowMeaning, AnInputFollowsItsPromptUnlessItIsThereAlready) {
  EXPECT_EQ(Shown(Json("{'prompt': 'Add 2.', 'input': '2', 'completion': '4'}")),
            "Add 2.\n\n2[4$]");
  EXPECT_THAT(notices_, IsEmpty());
  const std::string passage = "The mill stands by the river.";
  EXPECT_EQ(
      Shown(Json("{'prompt': '" + passage + "?', 'context': '" + passage + "', 'response': 'A'}")),
      passage + "?[A$]");
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("`context` is not used")));
}

TEST_F(RowMeaning, APreferencePairIsOneSampleOfBothSidesInEachSpelling) {
  const std::string pair = ", 'chosen': 'good', 'rejected': 'bad'}";
  EXPECT_EQ(Shown(Json("{'prompt': 'Q'" + pair)), "Q[good$]Q[bad$]");
  EXPECT_EQ(rejected_start_, 6);
  EXPECT_EQ(Shown(Json("{'chosen': 'Q: good', 'rejected': 'Q: bad'}")), "Q:[ good$]Q:[ bad$]");
  EXPECT_THAT(notices_, Contains(HasSubstr("the text that both sides start with")));
  EXPECT_EQ(Shown(Json("{'prompt': 'Q', 'chosen': 'A', 'rejected': 'A'}")), "Q[A$]Q[A$]");
  EXPECT_THAT(notices_, Contains(HasSubstr("both sides are the same")));

  const std::string asked = "{'role': 'user', 'content': 'Q'}";
  const std::string good = "{'role': 'assistant', 'content': 'good'}";
  const std::string bad = "{'role': 'assistant', 'content': 'bad'}";
  const std::string whole =
      absl::StrCat("'chosen': [", asked, ",", good, "], 'rejected': [", asked, ",", bad, "]}");
  for (const std::string& row :
       {"{'instruction': 'Q'" + pair, "{'input': 'Q'" + pair, "{'messages': 'Q'" + pair,
        absl::StrCat("{'messages': [", asked, "]", pair), "{" + whole, "{'prompt': 'Q', " + whole,
        absl::StrCat("{'prompt': [", asked, "], 'chosen': [", good, "], 'rejected': [", bad, "]}"),
        absl::StrCat("{'messages': [", asked, "], 'chosen': ", good, ", 'rejected': ", bad, "}")}) {
    EXPECT_EQ(Shown(Json(row)), "u:Q$a:[good$]u:Q$a:[bad$]") << row;
  }
  // An earlier answer is part of the prompt.
  EXPECT_EQ(Shown(Json(absl::StrCat("{'messages': [", asked, ",", good, ",", asked, "]", pair))),
            "u:Q$a:good$u:Q$a:[good$]u:Q$a:good$u:Q$a:[bad$]");
  settings_.seq_len = 3;
  EXPECT_EQ(Shown(Json("{'prompt': 'Q'" + pair)), "Q[go]Q[ba]");
  settings_.seq_len = 99;
  spec_.mutable_data()->mutable_columns()->set_messages("turns");
  EXPECT_EQ(Shown(Json(absl::StrCat("{'prompt': 'P', 'turns': [", asked, "]", pair))),
            "u:Q$a:[good$]u:Q$a:[bad$]");
}

TEST_F(RowMeaning, APairWhoseMessagesAreEmptyTextTakesItsPromptFromElsewhere) {
  const std::string pair = "'messages': '', 'chosen': 'good', 'rejected': 'bad'}";
  EXPECT_EQ(Shown(Json("{'prompt': 'Q', " + pair)), "Q[good$]Q[bad$]");
  EXPECT_REFUSED(Prepare(Json("{" + pair)), "line 1", "no `prompt`");
}

TEST_F(RowMeaning, APairWithoutASideOrAPromptOrAmongOtherRowsIsRefused) {
  const std::string pair = Json("{'prompt': 'Q', 'chosen': 'good', 'rejected': 'bad'}\n");
  EXPECT_REFUSED(Prepare(pair + Json("{'prompt': 'Q', 'chosen': 'good'}")), "line 2", "`rejected`");
  EXPECT_REFUSED(Prepare(pair + Json("{'prompt': 'Q', 'chosen': null, 'rejected': 'bad'}")),
                 "line 2", "`chosen`");
  EXPECT_REFUSED(Prepare(Json("{'chosen': 'good', 'rejected': 'bad'}")), "line 1", "no `prompt`");
  const std::string asked = "[{'role': 'user', 'content': 'Q'}";
  const std::string answer = "{'role': 'assistant', 'content': 'A'}]";
  for (const auto& [row, fault] : std::vector<std::pair<std::string, std::string>>{
           {"'prompt': null, 'chosen': 'The sky', 'rejected': 'The sea'", "`prompt` is empty"},
           {"'prompt': '', 'chosen': 'The sky', 'rejected': 'The sea'", "`prompt` is empty"},
           {"'messages': " + asked + "], 'chosen': 'A', 'rejected': null", "`rejected`"},
           {"'prompt': 'Q', 'chosen': [" + answer + ", 'rejected': 'B'", "write both alike"},
           {absl::StrCat("'prompt': 'Q', 'chosen': ", asked, ",", answer, ", 'rejected': [",
                         answer),
            "same prompt"}}) {
    EXPECT_REFUSED(Prepare(Json("{" + row + "}")), "line 1", fault);
  }
  const std::string plain = Json("{'prompt': 'Q', 'completion': 'good'}");
  EXPECT_REFUSED(Prepare(pair + plain), "1 preference pairs and 1 other");
  settings_.pairs = Pairs::kAll;
  EXPECT_REFUSED(Prepare(pair + plain), "line 2", "`chosen`");
  settings_.pairs = Pairs::kNone;
  EXPECT_REFUSED(Prepare(pair), "line 1", "causal_lm");
}

TEST_F(RowMeaning, APairIsOnePlainSampleIfTheJobOrTheRowPicksAnAnswer) {
  const std::string pair = ", 'chosen': 'good', 'rejected': 'bad'";
  EXPECT_REFUSED(Prepare(Json("{'instruction': 'Q', 'output': ['good', 'bad']}")), "`output`");

  EXPECT_EQ(Shown(Answer("'content': 'good'", pair)), "u:Q$a:[good$]");
  EXPECT_THAT(notices_, Contains(HasSubstr("one plain sample")));
  spec_.mutable_data()->mutable_columns()->set_completion("chosen");
  EXPECT_EQ(Shown(Json("{'prompt': 'Q'" + pair + "}")), "Q[good$]");
  EXPECT_THAT(notices_, Contains(HasSubstr("one plain sample")));
}

TEST_F(RowMeaning, AnAnswerThatIsLabelledBadIsNeverTrainedOn) {
  const std::string good = Json("{'prompt': 'Q', 'completion': 'good', 'label': true}");
  for (const std::string& bad : {Json("{'prompt': 'Q', 'completion': 'bad', 'label': 'False'}"),
                                 Json("{'prompt': 'Q', 'completion': 'bad', 'label': 0}"),
                                 Json("{'instruction': 'Q', 'output': 'bad', 'kto_tag': 0}"),
                                 Answer("'content': 'bad'", ", 'label': false")}) {
    spec_.mutable_data()->set_skip_bad_rows(false);
    EXPECT_REFUSED(Prepare(absl::StrCat(bad, "\n", good)), "line 1", "KTO");
    spec_.mutable_data()->set_skip_bad_rows(true);
    EXPECT_EQ(Shown(absl::StrCat(bad, "\n", good)), "Q[good$]");
  }
  EXPECT_EQ(Shown(Json("{'instruction': 'Q', 'output': 'A', 'label': 0}")), "u:Q$a:[A$]");
}

TEST_F(RowMeaning, AMarkerThatAlsoEndsReasoningDoesNotStopGeneration) {
  settings_.tokenizer = SmallTokenizer("gpt2");
  const std::string two_answers = Answer("'content': 'A'}, {'role': 'assistant', 'content': 'B'");
  const std::string turn = "{{ m.content }}{{ '<s>' if loop.last else '</s>' }}{% endfor %}";
  UseTemplate("{% for m in messages %}" + turn);
  ASSERT_OK(Prepare(two_answers));
  EXPECT_EQ(end_tokens_.size(), 2);

  UseTemplate("{% for m in messages %}{{ m.thinking + '</s>' if m.thinking }}" + turn);
  ASSERT_OK(Prepare(two_answers));
  Ids last;
  ASSERT_OK((*Tokenizer::Load(settings_.tokenizer))->Encode("<s>", Tokenizer::Part::kFirst, last));
  EXPECT_THAT(end_tokens_, ElementsAre(last.at(0)));
}

TEST_F(RowMeaning, TheTokenThatEndsAnAnswerIsFoundOrItsLackIsNamed) {
  settings_.tokenizer = SmallTokenizer("gpt2");
  Ids marker;
  ASSERT_OK(
      (*Tokenizer::Load(settings_.tokenizer))->Encode("<s>", Tokenizer::Part::kFirst, marker));
  UseTemplate(
      "{% for m in messages %}{{ m.content }}{{ '</s>' if loop.first else '<s>\n' }}"
      "{% endfor %}");
  ASSERT_OK(Prepare(Answer("'content': 'A'")));
  EXPECT_THAT(end_tokens_, ElementsAre(marker.at(0)));
  EXPECT_THAT(notices_, IsEmpty());

  UseTemplate("{% for m in messages %}{{ m.content }}<|unknown|>{% endfor %}");
  ASSERT_OK(Prepare(Answer("'content': 'A'")));
  EXPECT_THAT(end_tokens_, IsEmpty());
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("generation will not stop")));
}

}  // namespace
}  // namespace octet
