#include "worker/data/prepare.h"

#include <array>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <set>
#include <thread>

#include "common/files.h"
#include "common/work_count.h"
#include "octet/v1/job_spec.pb.h"
#include "tests/testing/fixtures.h"
#include "tests/worker/data/dataset_rows.h"
#include "worker/data/token_file.h"
#include "worker/tokenizer/tokenizer.h"

namespace octet {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int32_t kEos = 256;

std::string Utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

std::string Repeated(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

class Data : public ::testing::Test {
 protected:
  Data() { setenv("OCTET_CACHE", cache_.path().c_str(), 1); }

  absl::StatusOr<TrainingData> PrepareFrom(const std::vector<std::string>& sources) {
    spec_.mutable_data()->mutable_train()->Assign(sources.begin(), sources.end());
    tokenised_ = false;
    return PrepareData(spec_, settings_, [&](const std::string& activity, auto, auto, auto&) {
      tokenised_ |= activity == "tokenising";
    });
  }

  absl::StatusOr<TrainingData> Prepare(const std::string& name, const std::string& content) {
    return PrepareFrom({folder_.Write(name, content)});
  }

  Rows SamplesOf(const std::string& name, const std::string& content) {
    const auto data = Prepare(name, content);
    EXPECT_EQ(data.status(), absl::OkStatus());
    return data.ok() ? IdsOf(*data->train) : Rows();
  }

  std::unique_ptr<Tokenizer> UseTokenizer(const std::string& kind) {
    settings_.tokenizer = testing::SourcePath("tests/worker/tokenizer/golden/" + kind + ".json");
    settings_.vocab_size = 1000;
    return *Tokenizer::Load(settings_.tokenizer);
  }

  std::vector<fs::path> Cached(const std::string& extension) const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::directory_iterator(cache_.path() / "tokens")) {
      if (entry.path().extension() == extension) files.push_back(entry.path());
    }
    return files;
  }

  testing::ScratchFolder folder_;
  testing::ScratchFolder cache_;
  v1::JobSpec spec_;
  DataSettings settings_{.seq_len = 16, .vocab_size = 257, .tokenizer = "bytes", .threads = 2};
  bool tokenised_ = false;
};

TEST_F(Data, ATokenizerThatIsLoadedAlreadyIsNotReadAgain) {
  settings_.loaded_tokenizer = *LoadTokenizer(settings_);
  settings_.tokenizer = folder_.path() / "gone";
  EXPECT_THAT(SamplesOf("a.txt", "ab"), ElementsAre(ElementsAre('a', 'b', kEos)));
}

TEST_F(Data, CheckingACachedFileCountsAsWorkSoThatALargeOneIsNoHang) {
  ASSERT_OK(Prepare("a.txt", "ab"));
  const int64_t before = work_count;
  ASSERT_OK(TokenFile::Open(Cached(".tokens").at(0)));
  EXPECT_GT(work_count, before);
}

TEST_F(Data, SplitsALongDocumentAndEndsItOnce) {
  settings_.seq_len = 3;
  ASSERT_OK_AND_ASSIGN(const auto data, Prepare("a.txt", "abcdefg"));
  EXPECT_EQ(IdsOf(*data.train), (Rows{{'a', 'b', 'c'}, {'d', 'e', 'f'}, {'g', kEos}}));
  EXPECT_EQ(LabelsOf(*data.train), IdsOf(*data.train));
  EXPECT_THAT(data.notices, ElementsAre());
  EXPECT_EQ(data.eval, nullptr);
}

TEST_F(Data, CountsEmptyDocumentsAndAnEosThatWouldStandAlone) {
  settings_.seq_len = 3;
  ASSERT_OK_AND_ASSIGN(const auto data, Prepare("a.jsonl", "{\"text\":\"abc\"}\n{\"text\":\"\"}"));
  EXPECT_EQ(IdsOf(*data.train), (Rows{{'a', 'b', 'c'}}));
  EXPECT_THAT(data.notices, ElementsAre(HasSubstr("1 empty document"), HasSubstr("EOS of 1 doc")));
}

TEST_F(Data, FramesADocumentWithOneBosAndOneEos) {
  const auto tokenizer = UseTokenizer("llama3");
  Ids expected;
  ASSERT_OK(tokenizer->Encode("<s>the river</s>", Tokenizer::Part::kFirst, expected));
  EXPECT_THAT(SamplesOf("a.txt", "the river"), ElementsAre(expected));
  EXPECT_THAT(SamplesOf("a.txt", "<s>the river</s>"), ElementsAre(expected));
}

TEST_F(Data, GivesALargeTextTheIdsOfOnePassOnAnyNumberOfThreads) {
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

TEST_F(Data, KeepsAnEosThatIsAlsoThePadTokenAsATarget) {
  settings_.tokenizer = folder_.path() / "absent";
  settings_.eos_token_ids = {2};
  ASSERT_OK_AND_ASSIGN(const auto data, Prepare("a.jsonl", R"({"input_ids": [5, 6, 2]}
      {"input_ids": [5, 6, 2, 2, 2], "attention_mask": [1, 1, 1, 0, 0]})"));
  EXPECT_EQ(LabelsOf(*data.train), (Rows{{5, 6, 2}, {5, 6, 2}}));
  EXPECT_THAT(data.notices, ElementsAre(HasSubstr("padding")));
}

TEST_F(Data, CutsLongRowsAndDropsThoseLeftWithNoTarget) {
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

TEST_F(Data, KeepsLargeIdsAndRefusesThoseOutsideTheVocabulary) {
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

TEST_F(Data, RefusesABrokenLineWithItsFileAndLine) {
  const std::vector<std::pair<std::string, std::string>> lines = {
      {R"({"text": "cut o)", "ends too early"},
      {R"({"text": "a"} {"text": "b"})", "column 15"},
      {R"({"text": "a",})", R"(near `{"text": "a",}`)"},
      {"```json", "near ````json`"},
      {R"({"text": NaN})", "`text` is null"},
      {R"({"text": "\ud83d"})", "ud83d"},
      {R"({"body": "a"})", "`body`"},
      {R"({"text": null})", "null"},
      {R"({"text": ["a"]})", "must be a string"},
      {R"("a")", "JSON string"},
      {"[", "JSON array"},
      {R"({"input_ids": [[1, 2]]})", "flat list"},
      {R"({"input_ids": [1, 2.5]})", "input_ids[1] is 2.5"},
      {R"({"input_ids": [1, -100]})", "input_ids[1] is -100"},
      {R"({"input_ids": [1, 4294967297]})", "4294967297"},
      {R"({"input_ids": [1, 1e999]})", "too large"},
      {R"({"input_ids": [1, 2], "labels": [1, -1]})", "labels[1] is -1"},
      {R"({"input_ids": [1, 2], "labels": [2]})", "`labels` has 1"},
  };
  for (const auto& [line, cause] : lines) {
    EXPECT_REFUSED(Prepare("a.jsonl", "{\"text\": \"a\"}\r\n\r\n" + line), "a.jsonl: line 3",
                   cause);
  }
  const std::string good = Repeated("{\"text\": \"one of many rows\"}\n", 30'000);
  EXPECT_REFUSED(Prepare("a.jsonl", good + "x\n" + good + "y\n"), "a.jsonl: line 30001:");
  EXPECT_THAT(Cached(".draft"), ElementsAre());
  EXPECT_THAT(Cached(".tokens"), ElementsAre());
}

TEST_F(Data, ReadsFilesHoweverTheyWereSaved) {
  const Rows expected = {{'a', kEos}, {0xF0, 0x9F, 0x99, 0x82, kEos}};
  const std::string a = R"({"text": "a"})";
  const std::string b = "{\"text\": \"\U0001F642\"}";
  const std::u16string wide = u"{\"text\": \"a\"}\r\n{\"text\": \"\U0001F642\"}\r\n";
  const std::vector<std::string> contents = {
      a + "\n" + b,
      "\xEF\xBB\xBF" + a + "\r\n" + b + "\r\n",
      a + "\r" + b + "\r",
      "\n \n" + a + "\n\t\n" + b + "\n\n",
      "{\"id\": 1, \"Text\": \"a\"}\n" + b,
      R"({"score": [NaN, -Infinity], "note": "\"", "text": "a"})" + ("\n" + b),
      Utf16(u"\uFEFF" + wide, false),
      Utf16(u"\uFEFF" + wide, true),
      Utf16(wide, false),
  };
  for (const std::string& content : contents) {
    EXPECT_EQ(SamplesOf("a.JSONL", content), expected) << content;
    EXPECT_EQ(SamplesOf("a.jsonl.txt", content), expected) << content;
  }
  EXPECT_EQ(SamplesOf("a.jsonl", R"({"x": NaN, "text": "\"NaN"})"),
            (Rows{{'"', 'N', 'a', 'N', kEos}}));
  EXPECT_EQ(SamplesOf("a.txt", "\xEF\xBB\xBF{\r\n\r\n"), (Rows{{'{', '\n', '\n', kEos}}));
}

TEST_F(Data, JoinsCharactersAndLineEndsThatStraddleBlocks) {
  settings_.seq_len = 1 << 20;
  // The period is odd, so blocks of a power of two end at every place in it.
  const Rows expected = SamplesOf("a.txt", Repeated("\U0001F642a\n", 300'000));
  EXPECT_TRUE(SamplesOf("b.txt", Repeated("\U0001F642a\r\n", 300'000)) == expected);
  EXPECT_TRUE(SamplesOf("c.txt", "\xFF\xFE" + Repeated(Utf16(u"\U0001F642a\r\n", false),
                                                       300'000)) == expected);
}

TEST_F(Data, NamesWhyAFileIsNotText) {
  EXPECT_REFUSED(Prepare("a.txt", "one\ncaf\xE9 noir"), "a.txt: line 2", "UTF-8", "0xe9");
  EXPECT_REFUSED(Prepare("a.txt", "cut \xE5\xB7"), "a.txt: line 1", "UTF-8");
  EXPECT_REFUSED(Prepare("a.txt", std::string("\xFF\xFE\x3D\xD8x\0", 6)), "a.txt: line 1",
                 "UTF-16");
  EXPECT_REFUSED(Prepare("a.dat", std::string("\x7F\x01\0\0\0", 5)), "a.dat", "binary");
  EXPECT_REFUSED(Prepare("a.jsonl.gz", "\x1F\x8B\x08"), "a.jsonl.gz", "cut off");
  EXPECT_REFUSED(Prepare("a.dat", "PAR1\x15\x04"), "a.dat", ".parquet");
}

TEST_F(Data, FindsFilesInFoldersAndGlobsInOrderAndOnce) {
  const std::string root = folder_.path();
  folder_.Write("set/b.txt", "b");
  folder_.Write("set/a.txt", "a");
  folder_.Write("set/deep/c[1].jsonl", R"({"text": "c"})");
  folder_.Write("set/README.md", "x");
  folder_.Write("set/.hidden", "x");
  spec_.set_output_dir(folder_.Write("set/run/metrics.jsonl", "{}").parent_path());
  const auto letters = [&](const std::vector<std::string>& sources) {
    std::string found;
    const TrainingData data = PrepareFrom(sources).value();
    for (const Ids& ids : IdsOf(*data.train)) found += static_cast<char>(ids[0]);
    return found;
  };
  EXPECT_EQ(letters({root + "/set"}), "abc");
  EXPECT_EQ(letters({root + "/set/b.txt", root + "/set/*.txt"}), "ba");
  EXPECT_EQ(letters({root + "/**/*.{txt,jsonl}"}), "abc");
  EXPECT_EQ(letters({root + "/set/deep/c[1].jsonl"}), "c");
  EXPECT_REFUSED(PrepareFrom({root + "/set/*.tex"}), "data.train", "*.tex");
  EXPECT_REFUSED(PrepareFrom({root + "/absent.txt"}), "data.train", "absent.txt");
  EXPECT_REFUSED(PrepareFrom({"/dev/null"}), "device");
}

TEST_F(Data, ListsTrainingAndEvaluationFilesWithTheirHashes) {
  spec_.mutable_data()->add_eval(folder_.Write("eval.txt", "e"));
  spec_.mutable_data()->add_eval(folder_.Write("empty.txt", ""));
  ASSERT_OK_AND_ASSIGN(const auto data, Prepare("train.txt", "t"));
  EXPECT_EQ(IdsOf(*data.eval), (Rows{{'e', kEos}}));
  ASSERT_EQ(data.files.size(), 3);
  EXPECT_EQ(data.files[0].path, folder_.path() / "train.txt");
  EXPECT_NE(data.files[0].hash, data.files[1].hash);
  // XXH128 of no bytes.
  EXPECT_EQ(data.files[2].hash, "99aa06d3014798d86001c324468d497f");
  EXPECT_THAT(Prepare("train.txt", "e")->notices, Contains(HasSubstr("eval.txt is also trained")));
}

TEST_F(Data, HoldsOutWholeDocumentsByTheSeed) {
  settings_.seq_len = 4;
  spec_.mutable_data()->set_eval_fraction(0.25);
  std::string rows;
  for (char letter = 'a'; letter < 'a' + 20; ++letter) {
    rows += R"({"text": ")" + std::string(7, letter) + "\"}\n";
  }
  const auto letters = [](const Dataset& dataset) {
    std::set<int32_t> found;
    for (const Ids& ids : IdsOf(dataset)) found.insert(ids[0]);
    return found;
  };
  ASSERT_OK_AND_ASSIGN(const auto data, Prepare("a.jsonl", rows));
  EXPECT_EQ(data.train->size(), 30);
  EXPECT_EQ(data.eval->size(), 10);
  std::set<int32_t> all = letters(*data.train);
  EXPECT_EQ(all.size(), 15);
  all.merge(letters(*data.eval));
  EXPECT_EQ(all.size(), 20);
  EXPECT_EQ(IdsOf(*Prepare("a.jsonl", rows)->eval), IdsOf(*data.eval));
  spec_.mutable_training()->set_seed(1);
  EXPECT_NE(letters(*Prepare("a.jsonl", rows)->eval), letters(*data.eval));
}

TEST_F(Data, HoldsOutSamplesOfASingleDocument) {
  settings_.seq_len = 2;
  for (const auto& [fraction, held] : {std::pair(0.001, 1), {0.3, 3}, {0.999, 9}}) {
    spec_.mutable_data()->set_eval_fraction(fraction);
    ASSERT_OK_AND_ASSIGN(const auto data, Prepare("a.txt", "abcdefghijklmnopqrs"));
    EXPECT_EQ(data.eval->size(), held);
    EXPECT_EQ(data.train->size(), 10 - held);
    std::set<Ids> all;
    for (const Dataset* part : {data.train.get(), data.eval.get()}) {
      for (const Ids& ids : IdsOf(*part)) all.insert(ids);
    }
    EXPECT_EQ(all.size(), 10);
  }
  EXPECT_REFUSED(Prepare("a.txt", "a"), "data.eval_fraction", "one sample");
}

TEST_F(Data, DrawsSyntheticSamplesFromTheSeedAndStoresNothing) {
  spec_.mutable_data()->set_synthetic(true);
  spec_.mutable_training()->set_steps(10);
  spec_.mutable_training()->set_batch_samples(2);
  settings_.vocab_size = 3;
  const Rows rows = IdsOf(*PrepareFrom({})->train);
  EXPECT_EQ(std::set<Ids>(rows.begin(), rows.end()).size(), 20);
  std::set<int32_t> tokens;
  for (const Ids& ids : rows) tokens.insert(ids.begin(), ids.end());
  EXPECT_THAT(tokens, ElementsAre(0, 1, 2));
  EXPECT_EQ(rows[0].size(), 16);
  EXPECT_EQ(LabelsOf(*PrepareFrom({})->train), rows);
  spec_.mutable_training()->set_seed(1);
  EXPECT_NE(IdsOf(*PrepareFrom({})->train), rows);
  EXPECT_TRUE(fs::is_empty(cache_.path()));
}

TEST_F(Data, TokenisesAgainOnlyForOtherContentOrSettings) {
  const auto tokenises = [&](const std::string& name, const std::string& content) {
    EXPECT_EQ(Prepare(name, content).status(), absl::OkStatus());
    return tokenised_;
  };
  EXPECT_TRUE(tokenises("a.txt", "abc"));
  EXPECT_FALSE(tokenises("b.txt", "abc"));
  EXPECT_TRUE(tokenises("a.txt", "abd"));
  settings_.seq_len = 8;
  EXPECT_TRUE(tokenises("a.txt", "abd"));
  UseTokenizer("gpt2");
  fs::copy_file(settings_.tokenizer, folder_.path() / "tokenizer.json");
  settings_.tokenizer = folder_.path();
  EXPECT_TRUE(tokenises("a.txt", "abd"));
  folder_.Write("tokenizer_config.json", R"({"eos_token": "x"})");
  EXPECT_TRUE(tokenises("a.txt", "abd"));
}

TEST_F(Data, RebuildsACacheThatIsDamagedAnywhere) {
  const Rows expected = SamplesOf("a.txt", "abc");
  const fs::path cached = Cached(".tokens").at(0);
  const std::string whole = *ReadFile(cached);
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 0x40;
    for (const std::string& damaged : {changed, whole.substr(0, at)}) {
      std::ofstream(cached, std::ios::binary) << damaged;
      ASSERT_EQ(SamplesOf("a.txt", "abc"), expected);
      ASSERT_TRUE(tokenised_) << at;
    }
  }
}

TEST_F(Data, RemovesTheDraftOfAKilledJob) {
  cache_.Write("tokens/key.lock", "");
  cache_.Write("tokens/key.1-2.draft", "half");
  ASSERT_OK(Prepare("a.txt", "abc"));
  EXPECT_THAT(Cached(".draft"), ElementsAre());
}

TEST_F(Data, TokenisesOnceForJobsThatStartTogether) {
  spec_.mutable_data()->add_train(folder_.Write("a.txt", std::string(1'599'999, 'a')));
  std::atomic<int> builders = 0;
  const auto job = [&] {
    bool built = false;
    const auto data = PrepareData(spec_, settings_, [&](auto& activity, auto, auto, auto&) {
      built |= activity == "tokenising";
    });
    ASSERT_OK(data);
    EXPECT_EQ(data->train->size(), 100'000);
    builders += built;
  };
  std::thread other(job);
  job();
  other.join();
  EXPECT_EQ(builders, 1);
}

TEST_F(Data, RefusesAFileThatChangesWhileItIsRead) {
  spec_.mutable_data()->add_train(folder_.Write("a.txt", "abc"));
  EXPECT_REFUSED(PrepareData(spec_, settings_, [&](auto&&...) { folder_.Write("a.txt", "abd"); }),
                 "a.txt", "changed");
}

TEST_F(Data, PointsToOctetCacheWhenTheCacheCannotBeWritten) {
  cache_.Write("tokens", "a file in the folder's place");
  EXPECT_REFUSED(Prepare("a.txt", "abc"), "OCTET_CACHE");
}

TEST_F(Data, ReadsSamplesPastFourGibibytes) {
  constexpr int64_t kHoleWords = (int64_t{1} << 30) + 5;
  const fs::path path = folder_.path() / "sparse.tokens";
  {
    std::ofstream file(path, std::ios::binary);
    const auto put = [&](const auto& value) {
      file.write(reinterpret_cast<const char*>(&value), sizeof(value));
    };
    file.seekp(kHoleWords * 4);
    put(std::array<int32_t, 4>{128'000, 7, -100, 8});
    put(SampleRecord{.start = kHoleWords, .length = 2, .has_labels = 1});
    put(TokenFileFooter{.words = kHoleWords + 4, .samples = 1});
    file.flush();
    file << HashFile(path).value();
  }
  ASSERT_OK_AND_ASSIGN(const auto tokens, TokenFile::Open(path));
  EXPECT_EQ(IdsOf(*tokens), (Rows{{128'000, 7}}));
  EXPECT_EQ(LabelsOf(*tokens), (Rows{{-100, 8}}));
}

}  // namespace
}  // namespace octet
