#include "common/files.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>

#include "octet/v1/job_spec.pb.h"
#include "tests/testing/fixtures.h"
#include "tests/worker/data/dataset_rows.h"
#include "tests/worker/hub/mock_hub.h"
#include "worker/data/binary_tokens.h"
#include "worker/data/parquet_reader.h"
#include "worker/data/prepare.h"

namespace octet {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Texts = std::vector<std::string>;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// The documents that the byte tokenizer made these samples of, less the EOS.
Texts TextsOf(const Dataset& dataset) {
  Texts texts;
  for (const Ids& ids : IdsOf(dataset)) texts.emplace_back(ids.begin(), ids.end() - 1);
  return texts;
}

std::string JsonLines(const std::string& prefix, int count) {
  std::string lines;
  for (int i = 0; i < count; ++i) lines += R"({"text": ")" + prefix + std::to_string(i) + "\"}\n";
  return lines;
}

std::string Gzipped(std::string text) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string bytes(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_out = bytes.size();
  deflate(&stream, Z_FINISH);
  bytes.resize(stream.total_out);
  deflateEnd(&stream);
  return bytes;
}

std::string Zstd(std::string text) {
  std::string bytes(ZSTD_compressBound(text.size()), '\0');
  bytes.resize(ZSTD_compress(bytes.data(), bytes.size(), text.data(), text.size(), 1));
  return bytes;
}

template <typename T>
std::string Bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// As Megatron's preprocessing writes it. Type 8 is uint16, and 4 is int32.
std::string MegatronIndex(char type, const Ids& sizes,
                          const std::vector<int64_t>& first_sequences) {
  std::vector<int64_t> offsets = {0};
  for (const int64_t size : sizes) offsets.push_back(offsets.back() + size * (type == 8 ? 2 : 4));
  offsets.pop_back();
  return "MMIDIDX\0\0"s + Bytes<int64_t>({1}) + type +
         Bytes<size_t>({sizes.size(), first_sequences.size()}) + Bytes(sizes) + Bytes(offsets) +
         Bytes(first_sequences);
}

std::string LlmCHeader(int32_t magic, int32_t version, int32_t tokens) {
  Ids words = {magic, version, tokens};
  words.resize(256);
  return Bytes(words);
}

class Files : public ::testing::Test {
 protected:
  Files() { setenv("OCTET_CACHE", cache_.path().c_str(), 1); }

  absl::StatusOr<TrainingData> PrepareFrom(const std::vector<std::string>& sources) {
    data_.mutable_train()->Assign(sources.begin(), sources.end());
    return PrepareData(spec_, settings_, {});
  }

  absl::StatusOr<TrainingData> Prepare(const std::string& name, const std::string& content) {
    return PrepareFrom({folder_.Write(name, content)});
  }

  // The refusal stands in for the texts, so that a failed comparison shows it.
  Texts Read(const std::string& name, const std::string& content) {
    const auto data = Prepare(name, content);
    return data.ok() ? TextsOf(*data->train) : Texts{data.status().ToString()};
  }

  testing::ScratchFolder folder_;
  testing::ScratchFolder cache_;
  v1::JobSpec spec_;
  v1::DataSpec& data_ = *spec_.mutable_data();
  DataSettings settings_{.seq_len = 64, .vocab_size = 128'001, .tokenizer = "bytes", .threads = 2};
};

TEST_F(Files, DecompressesEveryStreamAndRefusesAFileThatIsCutOff) {
  const std::string first = JsonLines("a", 20'000);
  const Texts expected = Read("a.jsonl", first + JsonLines("b", 3));
  ASSERT_EQ(expected.size(), 20'003);
  for (const auto& [name, pack] : {std::pair("a.jsonl.gz", &Gzipped), {"a.json.ZST", &Zstd}}) {
    const std::string bytes = pack(first) + pack(JsonLines("b", 3));
    EXPECT_TRUE(Read(name, bytes) == expected) << name;
    EXPECT_REFUSED(Prepare(name, bytes.substr(0, bytes.size() - 3)), name, "cut off");
    EXPECT_REFUSED(Prepare(name, bytes + "more of something else"), name, "decompressed");
    EXPECT_REFUSED(Prepare(name, pack(first + "{\n")), name + ": line 20001"s);
  }
  EXPECT_THAT(Read("a.csv.gz", Gzipped("text\nabc\n")), ElementsAre("abc"));
  EXPECT_THAT(Read("a.txt.zst", Zstd("abc")), ElementsAre("abc"));
}

TEST_F(Files, ReadsAJsonArrayOrIndentedObjectsAsRows) {
  const Texts expected = {"]}\"\\", "b"};
  const std::string first = R"("text": "]}\"\\", "more": [{"a": [1]}])";
  EXPECT_EQ(Read("a.json", "[{" + first + R"(},{"text":"b"}])"), expected);
  EXPECT_EQ(Read("a.txt", "[\r\n {\r\n  " + first + "\r\n },\r\n {\"text\": \"b\"},\r\n]\r\n"),
            expected);
  EXPECT_EQ(Read("a.json", "{\n" + first + "\n}\n{\n\"text\": \"b\"\n}"), expected);
  EXPECT_THAT(Read("a.txt", "[1] A note"), ElementsAre("[1] A note"));

  std::string rows = JsonLines("a", 30'000);
  const Texts many = Read("a.jsonl", rows);
  std::ranges::replace(rows, '\n', ',');
  EXPECT_TRUE(Read("a.json", "[" + rows + "]") == many);
  EXPECT_REFUSED(Prepare("a.json", "[" + rows + "7]"), "a.json: line 1, row 30001");
}

TEST_F(Files, RefusesABrokenArrayEvenWhereRowsMayBeSkipped) {
  data_.set_skip_bad_rows(true);
  EXPECT_REFUSED(Prepare("a.json", "[{\"text\": \"a\"},\n{\"te"), "line 2, row 2", "cut off");
  EXPECT_REFUSED(Prepare("a.json", R"([{"text": "a"})"), "a.json", "bracket");
  EXPECT_REFUSED(Prepare("a.json", "[{\n\"text\": \"5\" nails\"\n}]"), "line 2", "quote");
  EXPECT_REFUSED(Prepare("a.json", "[{\"text\": \"a\"}]\n[]"), "line 2", "more follows");
}

TEST_F(Files, ReadsCsvHoweverItWasSaved) {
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

TEST_F(Files, JoinsCsvFieldsThatStraddleBlocks) {
  // The period is odd, so blocks of a power of two end at many places in it.
  std::string content = "n,text\n";
  for (int i = 0; i < 150'000; ++i) content += "1,\"a\"\"\nb\"\r\n";
  EXPECT_TRUE(Read("a.csv", content) == Texts(150'000, "a\"\nb"));
  EXPECT_REFUSED(Prepare("a.csv", content + "1\n"), "a.csv: line 300002");
}

TEST_F(Files, ReadsListsAndMappedColumnsFromCsv) {
  ASSERT_OK_AND_ASSIGN(
      const auto data,
      Prepare("a.csv", "input_ids,labels\n\"[5, 6]\",\"[-100, 6]\"\n\"[7, 8]\",\n"));
  EXPECT_EQ(LabelsOf(*data.train), (Rows{{-100, 6}, {7, 8}}));
  EXPECT_THAT(Read("a.csv", "text,n\n[1],2\n"), ElementsAre("[1]"));
  data_.mutable_columns()->set_text("body");
  EXPECT_THAT(Read("a.csv", "A title\nBody;n\na;1\n"), ElementsAre("a"));
}

TEST_F(Files, NamesTheLineAndCauseOfABadCsvRow) {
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

TEST_F(Files, SkipsAndCountsBadRowsOnlyWhenAsked) {
  const std::string lines =
      JsonLines("a", 1) + "{\"text\": 5}\n{\"te\n{\"text\": \"\xE9\"}\n" + JsonLines("b", 1);
  const std::string table = "n,text\n1,\xE9\n2,c\n3,d,e\n";
  const std::vector<std::string> sources = {folder_.Write("good.txt", "g"),
                                            folder_.Write("a.jsonl", lines),
                                            folder_.Write("b.csv", table)};
  data_.set_skip_bad_rows(true);
  for (const char* pass : {"tokenised", "cached"}) {
    ASSERT_OK_AND_ASSIGN(const auto data, PrepareFrom(sources));
    EXPECT_THAT(TextsOf(*data.train), ElementsAre("g", "a0", "b0", "c")) << pass;
    EXPECT_THAT(data.notices,
                ElementsAre(HasSubstr("skipped 5 bad rows, first " + sources[1] + ": line 2: ")));
  }
  EXPECT_REFUSED(Prepare("c.jsonl", R"({"body": "a"})"), "no sample", "c.jsonl: line 1", "body");
  data_.set_skip_bad_rows(false);
  EXPECT_REFUSED(PrepareFrom(sources), "a.jsonl: line");
  data_.set_skip_bad_rows(true);
  settings_.tokenizer = folder_.path() / "absent";
  EXPECT_REFUSED(Prepare("d.jsonl", JsonLines("a", 1) + R"({"input_ids": [1, 2]})"), "tokenizer");
}

TEST_F(Files, SplitsMegatronDocumentsWhicheverOfItsFilesIsNamed) {
  settings_.seq_len = 3;
  const fs::path stem = folder_.path() / "set/corpus.v1";
  folder_.Write("set/corpus.v1.bin", Bytes<int32_t>({1, 2, 3, 4, 128'000, 6, 7, 8, 9, 10}));
  folder_.Write("set/corpus.v1.idx", MegatronIndex(4, {2, 3, 1, 4}, {0, 2, 2, 3, 4}));
  for (const std::string& source : {stem.string(), stem.string() + ".bin", stem.string() + ".idx",
                                    stem.parent_path().string()}) {
    ASSERT_OK_AND_ASSIGN(const auto data, PrepareFrom({source}));
    EXPECT_EQ(IdsOf(*data.train), (Rows{{1, 2, 3}, {4, 128'000}, {7, 8, 9}}));
    EXPECT_EQ(LabelsOf(*data.train), IdsOf(*data.train));
    EXPECT_EQ(data.files.size(), 2);
    EXPECT_THAT(data.notices,
                ElementsAre(HasSubstr("2 empty documents"), HasSubstr("of 1 document")));
  }
  EXPECT_TRUE(fs::is_empty(cache_.path()));
  EXPECT_REFUSED(Prepare("set/corpus.v1.bin", Bytes<int32_t>({1, 2})), ".idx", "40 bytes", "has 8");
  folder_.Write("b.idx", MegatronIndex(4, {2}, {0, 1}));
  EXPECT_REFUSED(PrepareFrom({folder_.path() / "b.idx"}), "b.bin");
  EXPECT_REFUSED(Prepare("b.bin", Bytes<int32_t>({1, -1})), "b.bin: token 1 (byte 4) has id -1");
}

TEST_F(Files, ReadsLlmCAndNanoGptFilesAtTheirOwnWidth) {
  settings_.seq_len = 2;
  const std::string narrow = Bytes<uint16_t>({5, 50'256, 7, 8});
  const std::string wide = Bytes<int32_t>({5, 128'000, 7, 8});
  const std::vector<std::pair<std::string, int32_t>> files = {
      {LlmCHeader(20240520, 1, 4) + narrow, 50'256},
      {LlmCHeader(20240801, 7, 4) + wide, 128'000},
      {narrow, 50'256},
      {wide, 128'000},
      {Bytes<int64_t>({5, 128'000, 7, 8}), 128'000}};
  for (const auto& [bytes, large] : files) {
    ASSERT_OK_AND_ASSIGN(const auto data,
                         PrepareFrom({folder_.Write("a.bin", bytes), folder_.Write("b.txt", "b")}));
    EXPECT_EQ(IdsOf(*data.train), (Rows{{5, large}, {7, 8}, {'b', 256}}));
  }
  EXPECT_THAT(Prepare("a.bin", wide)->notices, ElementsAre(HasSubstr("32-bit ids")));
  EXPECT_REFUSED(Prepare("a.bin", LlmCHeader(20240520, 1, 5) + narrow), "a.bin", "5 tokens");
  EXPECT_REFUSED(Prepare("a.bin", narrow + "x"), "a.bin", "9 bytes");
  EXPECT_REFUSED(Prepare("a.bin", "PK\x03\x04"), "a.bin", "PyTorch");
  settings_.vocab_size = 50'256;
  EXPECT_REFUSED(Prepare("a.bin", files[0].first), "a.bin: token 1 (byte 1026) has id 50256");
  EXPECT_REFUSED(Prepare("a.bin", wide), "a.bin: token 1 (byte 4) has id 128000");
}

TEST_F(Files, ReadsAndChecksTokenFilesPastFourGibibytes) {
  constexpr int32_t kHole = (1 << 30) + 4;
  const fs::path path = folder_.path() / "sparse.bin";
  std::ofstream(path, std::ios::binary).seekp(int64_t{kHole} * 4) << Bytes<int32_t>({7, 128'000});
  folder_.Write("sparse.idx", MegatronIndex(4, {kHole, 2}, {0, 1, 2}));
  ASSERT_OK_AND_ASSIGN(const auto tokens, BinaryTokens::Open(path, 4, 128'001));
  ASSERT_EQ(tokens->size(), kHole / 4 + 1);
  Ids ids(2);
  tokens->Read(kHole / 4, ids, ids);
  EXPECT_THAT(ids, ElementsAre(7, 128'000));
  EXPECT_REFUSED(BinaryTokens::Open(path, 4, 128'000),
                 "sparse.bin: token 1073741829 (byte 4294967316)");
}

TEST_F(Files, GivesEachEntryOfAMixtureItsShareAndUsesEverySample) {
  const std::vector<std::string> sources = {folder_.Write("a.jsonl", JsonLines("a", 30)),
                                            folder_.Write("b.jsonl", JsonLines("b", 4))};
  data_.add_train_weights(0.75);
  data_.add_train_weights(0.25);
  ASSERT_OK_AND_ASSIGN(const auto data, PrepareFrom(sources));
  std::map<std::string, int> uses;
  for (const std::string& text : TextsOf(*data.train)) ++uses[text];
  EXPECT_EQ(data.train->size(), 40);
  EXPECT_EQ(uses.size(), 34);
  EXPECT_THAT((Ids{uses["b0"], uses["b1"], uses["b2"], uses["b3"]}),
              ::testing::UnorderedElementsAre(2, 2, 3, 3));
  EXPECT_THAT(data.notices, Contains(HasSubstr("10 samples from the 4 of " + sources[1])));

  data_.set_eval_fraction(0.25);
  ASSERT_OK_AND_ASSIGN(const auto split, PrepareFrom(sources));
  EXPECT_EQ(split.eval->size(), 8 + 1);
  for (const std::string& text : TextsOf(*split.eval)) {
    EXPECT_THAT(TextsOf(*split.train), ::testing::Not(Contains(text)));
  }
  data_.set_train_weights(0, 1e-9);
  EXPECT_REFUSED(PrepareFrom(sources), "data.train_weights", "entry 2");
}

TEST_F(Files, TrainsOnADataSetOfTheHub) {
  testing::MockHub hub;
  hub.Commit({{"README.md", "x"},
              {"data/train.jsonl", JsonLines("a", 1)},
              {"data/test.jsonl", JsonLines("b", 1)}});
  setenv("no_proxy", "127.0.0.1", 1);
  setenv("HF_ENDPOINT", hub.hub().url().c_str(), 1);
  for (const char* name : {"HF_HOME", "HF_HUB_CACHE"}) setenv(name, folder_.path().c_str(), 1);
  for (const char* name : {"HF_HUB_OFFLINE", "HF_TOKEN"}) unsetenv(name);
  data_.add_eval("hf://datasets/owner/set");
  ASSERT_OK_AND_ASSIGN(const auto data, PrepareFrom({"hf://datasets/owner/set"}));
  EXPECT_THAT(TextsOf(*data.train), ElementsAre("a0"));
  EXPECT_THAT(TextsOf(*data.eval), ElementsAre("b0"));
}

TEST_F(Files, GivesAnInstructionTheSameSampleFromCsvAsFromJson) {
  settings_.seq_len = 512;
  ASSERT_OK_AND_ASSIGN(
      const auto json,
      Prepare("a.json", R"([{"instruction": "a", "input": "", "output": "b, c"}])"));
  ASSERT_OK_AND_ASSIGN(const auto csv, Prepare("a.csv", "Instruction;Input;Output\na;;b, c\n"));
  EXPECT_EQ(IdsOf(*csv.train), IdsOf(*json.train));
  EXPECT_EQ(LabelsOf(*csv.train), LabelsOf(*json.train));
}

TEST_F(Files, TakesPublishedDataAsItIs) {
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

class Parquet : public Files {
 protected:
  void SetUp() override {
    if (!OCTET_WITH_PARQUET) GTEST_SKIP() << "this build has no Parquet reader";
  }

  static fs::path Golden(const std::string& name) {
    return testing::SourcePath("tests/worker/data/golden/" + name + ".parquet");
  }
};

TEST_F(Parquet, GivesEveryRowGroupAndNamesABadRow) {
  EXPECT_REFUSED(PrepareFrom({Golden("text")}), "text.parquet: row 401");
  data_.set_skip_bad_rows(true);
  Texts expected;
  for (int i = 0; i < 600; ++i) {
    if (i != 400) expected.push_back(std::to_string(i));
  }
  const std::string bytes = *ReadFile(Golden("text"));
  EXPECT_EQ(Read("a.parquet", bytes), expected);
  EXPECT_REFUSED(Prepare("a.parquet", bytes.substr(0, 1000)), "a.parquet", "Parquet");
}

TEST_F(Parquet, GivesListsOfIdsAsSamples) {
  ASSERT_OK_AND_ASSIGN(const auto data, PrepareFrom({Golden("tokens")}));
  EXPECT_EQ(IdsOf(*data.train), (Rows{{5, 6, 2}, {128'000, 7}}));
  EXPECT_EQ(LabelsOf(*data.train), (Rows{{-100, 6, 2}, {-100, 7}}));
}

TEST_F(Parquet, GivesNestedColumnsAsJsonWithoutTheFieldsThatARowLacks) {
  Texts rows;
  ASSERT_OK(ReadParquetRows(
      Golden("nested"), [](int64_t) {},
      [&](const RawRow& row) {
        rows.push_back(row.json.value());
        return absl::OkStatus();
      }));
  EXPECT_THAT(
      rows,
      ElementsAre("{\"messages\":[{\"role\":\"user\",\"content\":\"caf\u00e9 "
                  R"(\"x\"\n"},{"role":"assistant","tool_calls":[{"name":"f","weight":0.5}]}],)"
                  R"("kind":"chat","counts":{"a":1},"tools":[{"z":1,"a":true}]})"));
}

}  // namespace
}  // namespace octet
