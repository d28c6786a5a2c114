// How documents and rows become samples.

#include "tests/worker/data/data_fixture.h"

namespace octet {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Sampling = DataFixture;

TEST_F(Sampling, SplitsALongDocumentAndEndsItOnce) {
  settings_.seq_len = 3;
  ASSERT_OK_AND_ASSIGN(const auto data, Prepare("a.txt", "abcdefg"));
  EXPECT_EQ(IdsOf(*data.train), (Rows{{'a', 'b', 'c'}, {'d', 'e', 'f'}, {'g', kEos}}));
  EXPECT_EQ(LabelsOf(*data.train), IdsOf(*data.train));
  EXPECT_THAT(data.notices, ElementsAre());
  EXPECT_EQ(data.eval, nullptr);
}

TEST_F(Sampling, CountsEmptyDocumentsAndAnEosThatWouldStandAlone) {
  settings_.seq_len = 3;
  ASSERT_OK_AND_ASSIGN(const auto data, Prepare("a.jsonl", "{\"text\":\"abc\"}\n{\"text\":\"\"}"));
  EXPECT_EQ(IdsOf(*data.train), (Rows{{'a', 'b', 'c'}}));
  EXPECT_THAT(data.notices, ElementsAre(HasSubstr("1 empty document"), HasSubstr("EOS of 1 doc")));
}

TEST_F(Sampling, FramesADocumentWithOneBosAndOneEos) {
  const auto tokenizer = UseTokenizer("llama3");
  Ids expected;
  ASSERT_OK(tokenizer->Encode("<s>the river</s>", Tokenizer::Part::kFirst, expected));
  EXPECT_THAT(SamplesOf("a.txt", "the river"), ElementsAre(expected));
  EXPECT_THAT(SamplesOf("a.txt", "<s>the river</s>"), ElementsAre(expected));
}

TEST_F(Sampling, GivesALargeTextTheIdsOfOnePassOnAnyNumberOfThreads) {
  const std::string text =
      Repeated("The wheel's  12 sacks,\n\n  caf\u00e9 \u5ddd\u306e\u6c34 ", 30'000);
  settings_.seq_len = 1 << 24;
  for (const auto& [kind, threads] : {std::pair("llama2", 1), {"llama3", 3}}) {
    const auto tokenizer = UseTokenizer(kind);
    settings_.threads = threads;
    Ids expected = tokenizer->special_tokens().leading;
    ASSERT_OK(tokenizer->Encode(text, Tokenizer::Part::kFirst, expected));
    expected.push_back(*tokenizer->special_tokens().eos);
    EXPECT_TRUE(SamplesOf("a.txt", text) == Rows{expected}) << kind;
  }
}

TEST_F(Sampling, ATokenizerThatIsLoadedAlreadyIsNotReadAgain) {
  settings_.loaded_tokenizer = *LoadTokenizer(settings_);
  settings_.tokenizer = folder_.path() / "gone";
  EXPECT_THAT(SamplesOf("a.txt", "ab"), ElementsAre(ElementsAre('a', 'b', kEos)));
}

TEST_F(Sampling, KeepsAnEosThatIsAlsoThePadTokenAsATarget) {
  settings_.tokenizer = folder_.path() / "absent";
  settings_.eos_token_ids = {2};
  ASSERT_OK_AND_ASSIGN(const auto data, Prepare("a.jsonl", R"({"input_ids": [5, 6, 2]}
      {"input_ids": [5, 6, 2, 2, 2], "attention_mask": [1, 1, 1, 0, 0]})"));
  EXPECT_EQ(LabelsOf(*data.train), (Rows{{5, 6, 2}, {5, 6, 2}}));
  EXPECT_THAT(data.notices, ElementsAre(HasSubstr("padding")));
}

TEST_F(Sampling, CutsLongRowsAndDropsThoseLeftWithNoTarget) {
  settings_.seq_len = 3;
  const std::string useless = R"({"input_ids": [1, 2, 3, 4], "labels": [1, -100, -100, 4]}
      {"input_ids": [7]}
      {"input_ids": []}
      )";
  ASSERT_OK_AND_ASSIGN(
      const auto data,
      Prepare("a.jsonl", useless + R"({"input_ids": [1,2,3,4,5], "labels": [-100,-100,9,4,5]})"));
  EXPECT_EQ(IdsOf(*data.train), (Rows{{1, 2, 3}}));
  EXPECT_EQ(LabelsOf(*data.train), (Rows{{-100, -100, 9}}));
  EXPECT_THAT(data.notices,
              ElementsAre("data.train: cut 1 row to data.seq_len (3), losing 2 tokens",
                          HasSubstr("dropped 3 rows")));
  EXPECT_REFUSED(Prepare("b.jsonl", useless), "b.jsonl", "dropped 3 rows", "data.seq_len");
  EXPECT_REFUSED(Prepare("c.jsonl", "\n"), "c.jsonl", "empty");
}

TEST_F(Sampling, KeepsLargeIdsAndRefusesThoseOutsideTheVocabulary) {
  settings_.vocab_size = 128'001;
  EXPECT_EQ(SamplesOf("a.jsonl", R"({"input_ids": [128000, 65536]})"), (Rows{{128'000, 65'536}}));
  EXPECT_REFUSED(Prepare("a.jsonl", "\n{\"input_ids\": [1, 2, 128001]}"), "a.jsonl: line 2",
                 "input_ids[2] is 128001");
  settings_.vocab_size = 256;
  EXPECT_REFUSED(Prepare("a.txt", "abc"), "bytes", "id 256");
  settings_.tokenizer = folder_.Write("small.json", R"({"pre_tokenizer": {"type": "ByteLevel"},
      "model": {"vocab": {"a": 1, "b": 300}, "merges": []}})");
  EXPECT_REFUSED(Prepare("a.txt", "aab"), "small.json", "eos_token");
  settings_.eos_token_ids = {0};
  EXPECT_REFUSED(Prepare("a.txt", "aab"), "a.txt", "token 2", "id 300");
}

TEST_F(Sampling, TakesPublishedDataAsItIs) {
  const auto folder = testing::TestDataPath("data");
  if (!folder) GTEST_SKIP() << "OCTET_TEST_DATA is not set";
  settings_.tokenizer = testing::TestDataPath("tokenizers/phi-3").value();
  settings_.seq_len = 1 << 20;
  for (const auto& [name, rows] :
       {std::pair("alpaca.json", 999), {"c4.jsonl", 300}, {"shakespeare.txt", 1}}) {
    ASSERT_OK_AND_ASSIGN(const auto data, PrepareFrom({*folder / name}));
    EXPECT_EQ(data.train->size(), rows) << name;
    EXPECT_THAT(data.notices, ElementsAre()) << name;
  }
}

}  // namespace
}  // namespace octet
