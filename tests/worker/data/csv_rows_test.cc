
#include "tests/worker/data/data_fixture.h"

namespace octet {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;

using CsvRows = DataFixture;

TEST_F(CsvRows, ReadsCsvHoweverItWasSaved) {
  const Texts expected = {"a, \"b\";\nc", "007"};
  const std::string cell = "\"a, \"\"b\"\";\nc\"";
  for (const std::string& content : {
           "id,text\n1," + cell + "\n2,007\n",
           "\xEF\xBB\xBFTEXT ,id\r\n\"a, \"\"b\"\";\r\nc\",1\r\n\r\n,\r\n\"007\",2"s,
           "sep=;\nid;Text;\n1,5;" + cell + ";\n2;007;\n",
           "My export, of May\n\n\"id\"\t\"text\"\n1\t" + cell + "\n2\t007\n",
           "Notes,,\n,,\n,id,text\n0,1," + cell + "\n,id,text\n1,2,007\n",
           "id, text\n1, " + cell + "\n2, 007\n",
           "text\n" + cell + "\n007\n",
       }) {
    EXPECT_EQ(Read("a.CSV", content), expected) << content;
  }
  EXPECT_THAT(Read("a.csv", "\xFF\xFEt\0e\0x\0t\0\r\0\n\0\xE9\0"s), ElementsAre("\u00e9"));
  EXPECT_THAT(Read("a.csv", "text\none, two; three\n"), ElementsAre("one, two; three"));
  EXPECT_THAT(Read("a.tsv", "text\tn\n\"Go,\" he said\t1\n\"so\t2\n"),
              ElementsAre("\"Go,\" he said", "\"so"));
}

TEST_F(CsvRows, JoinsCsvFieldsThatStraddleBlocks) {
  // The period is odd, so blocks of a power of two end at many places in it.
  std::string content = "n,text\n";
  for (int i = 0; i < 150'000; ++i) content += "1,\"a\"\"\nb\"\r\n";
  EXPECT_TRUE(Read("a.csv", content) == Texts(150'000, "a\"\nb"));
  EXPECT_REFUSED(Prepare("a.csv", content + "1\n"), "a.csv: line 300002");
}

TEST_F(CsvRows, ReadsListsAndMappedColumnsFromCsv) {
  ASSERT_OK_AND_ASSIGN(
      const auto data,
      Prepare("a.csv", "input_ids,labels\n\"[5, 6]\",\"[-100, 6]\"\n\"[7, 8]\",\n"));
  EXPECT_EQ(LabelsOf(*data.train), (Rows{{-100, 6}, {7, 8}}));
  EXPECT_THAT(Read("a.csv", "text,n\n[1],2\n"), ElementsAre("[1]"));
  data_.mutable_columns()->set_text("body");
  EXPECT_THAT(Read("a.csv", "A title\nBody;n\na;1\n"), ElementsAre("a"));
}

TEST_F(CsvRows, GivesAnInstructionTheSameSampleFromCsvAsFromJson) {
  settings_.seq_len = 512;
  ASSERT_OK_AND_ASSIGN(
      const auto json,
      Prepare("a.json", R"([{"instruction": "a", "input": "", "output": "b, c"}])"));
  ASSERT_OK_AND_ASSIGN(const auto csv, Prepare("a.csv", "Instruction;Input;Output\na;;b, c\n"));
  EXPECT_EQ(IdsOf(*csv.train), IdsOf(*json.train));
  EXPECT_EQ(LabelsOf(*csv.train), LabelsOf(*json.train));
}

TEST_F(CsvRows, NamesTheLineAndCauseOfABadCsvRow) {
  const std::string start = "id,text\n1,\"a\nb\"\n";
  EXPECT_REFUSED(Prepare("a.csv", start + "2,one, two\n"), "a.csv: line 4", "3 fields", "quotes");
  EXPECT_REFUSED(Prepare("a.csv", start + "2\n"), "a.csv: line 4", "1 field");
  EXPECT_REFUSED(Prepare("a.csv", start + "2,\"a \"b\" c\"\n"), "a.csv: line 4", "double");
  EXPECT_REFUSED(Prepare("a.csv", start + "2,\"cut of"), "a.csv: line 4", "never closed");
  EXPECT_REFUSED(Prepare("a.csv", "text,Text\na,b\n"), "a.csv: line 1", "two columns");
  EXPECT_REFUSED(Prepare("a.csv", "text,chat_template_kwargs,chat_template_kwargs\na,,\n"),
                 "two columns");
  EXPECT_REFUSED(Prepare("a.csv", "kind;body\ntext;a\ntext;b\n"), "a.csv: line 2", "kind", "body");
}

}  // namespace
}  // namespace octet
